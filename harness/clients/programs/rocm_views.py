"""Prints, as JSON, the machine as the client that is named sees it. GPUs are keyed by their PCI addresses."""

import json
import re
import subprocess
import sys
from typing import Any
from xml.etree import ElementTree

View = dict[str, Any]


def output(*command: str) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def amdsmi_view() -> View:
    import amdsmi as smi

    smi.amdsmi_init()
    handles = {smi.amdsmi_get_gpu_device_bdf(handle): handle for handle in smi.amdsmi_get_processor_handles()}
    gpus = {}
    for bdf, gpu in handles.items():
        asic, metrics = smi.amdsmi_get_gpu_asic_info(gpu), smi.amdsmi_get_gpu_metrics_info(gpu)
        errors, pcie = smi.amdsmi_get_gpu_total_ecc_count(gpu), smi.amdsmi_get_pcie_info(gpu)["pcie_static"]
        hot_spot = smi.AmdSmiTemperatureType.HOTSPOT, smi.AmdSmiTemperatureMetric.CURRENT
        others = (other for other in sorted(handles) if other != bdf)
        try:
            partition = smi.amdsmi_get_gpu_compute_partition(gpu)
        except smi.AmdSmiLibraryException:
            partition = ""
        gpus[bdf] = {
            "name": asic["market_name"],
            "gfx": asic["target_graphics_version"],
            "device_id": int(asic["device_id"], 16),
            "unique_id": int(asic["asic_serial"].replace("N/A", "0"), 16),
            "compute_units": asic["num_compute_units"],
            "memory": smi.amdsmi_get_gpu_memory_total(gpu, smi.AmdSmiMemoryType.VRAM),
            "numa": smi.amdsmi_topo_get_numa_node_number(gpu),
            "node": smi.amdsmi_get_gpu_kfd_info(gpu)["node_id"],
            "index": smi.amdsmi_get_gpu_enumeration_info(gpu)["hip_id"],
            "partition": partition,
            "pcie": [pcie["pcie_interface_version"], pcie["max_pcie_width"]],
            "vbios": smi.amdsmi_get_gpu_vbios_info(gpu)["part_number"],
            "mec": int(smi.amdsmi_get_fw_info(gpu)["fw_list"][0]["fw_version"]),
            "temperature": smi.amdsmi_get_temp_metric(gpu, *hot_spot),
            "power": smi.amdsmi_get_power_info(gpu)["current_socket_power"],
            "power_cap": smi.amdsmi_get_power_cap_info(gpu)["power_cap"] // 10**6,
            "clock": smi.amdsmi_get_clock_info(gpu, smi.AmdSmiClkType.GFX)["clk"],
            "memory_clock": metrics["current_uclk"],
            "busy": smi.amdsmi_get_gpu_activity(gpu)["gfx_activity"],
            "errors": [errors["correctable_count"], errors["uncorrectable_count"]],
            "xgmi": [other for other in others if smi.amdsmi_topo_get_link_type(gpu, handles[other])["type"] == 2],
        }
    smi.amdsmi_shut_down()
    return {"gpus": gpus}


def hip_view() -> View:
    from hip import hip

    gpus = {}
    for index in range(hip.hipGetDeviceCount()[1]):
        status, device = hip.hipGetDeviceProperties(index)
        assert status == hip.hipError_t.hipSuccess
        gpus[str(hip.hipDeviceGetPCIBusId(16, index)[1])] = {
            "name": device.name,
            "gfx": device.gcnArchName.split(":")[0],
            "memory": device.totalGlobalMem,
            "compute_units": device.multiProcessorCount,
            "wavefront": hip.hipDeviceGetAttribute(hip.hipDeviceAttribute_t.hipDeviceAttributeWarpSize, index)[1],
            "clock": device.clockRate // 1000,
            "memory_clock": device.memoryClockRate // 1000,
            "index": index,
        }
    return {"gpus": gpus}


def rocminfo_view() -> View:
    """It prints no PCI domain, so its GPUs are keyed by their order."""
    gpus: dict[int, View] = {}
    cpus = 0
    for agent in re.split(r"\nAgent \d+", output("rocminfo"))[1:]:
        fields = dict(reversed(re.findall(r"^ +([^:\n]+): *(.*?) *$", agent, re.MULTILINE)))
        numbers = {key: int(found[0]) for key, text in fields.items() if (found := re.match(r"\d+", text))}
        if fields["Device Type"] == "CPU":
            cpus += numbers["Compute Unit"]
            continue
        gpus[len(gpus)] = {
            "name": fields["Marketing Name"],
            "gfx": fields["Name"],
            "unique_id": int(fields["Uuid"].removeprefix("GPU-").replace("XX", "0"), 16),
            "device_id": numbers["Chip ID"],
            "location": numbers["BDFID"],
            "node": numbers["Node"],
            "compute_units": numbers["Compute Unit"],
            "wavefront": numbers["Wavefront Size"],
            "clock": numbers["Max Clock Freq. (MHz)"],
            "memory": numbers["Size"] << 10,
        }
    return {"gpus": gpus, "cpus": cpus}


def rocm_smi_view() -> View:
    options = "--showbus --showuniqueid --showmeminfo vram --showtoponuma --showtemp --showuse --showvbios --json"
    cards = json.loads(output("rocm-smi", *options.split()))
    gpus = {
        card["PCI Bus"].lower(): {
            "unique_id": int(card["Unique ID"].replace("N/A", "0"), 16),
            "memory": int(card["VRAM Total Memory (B)"]),
            "numa": int(card["(Topology) Numa Node"]),
            "temperature": int(float(card["Temperature (Sensor junction) (C)"])),
            "busy": int(card["GPU use (%)"]),
            "vbios": card["VBIOS version"],
        }
        for name, card in cards.items()
        if name.startswith("card")
    }
    return {"gpus": gpus}


def lstopo_view() -> View:
    root = ElementTree.fromstring(output("lstopo-no-graphics", "--whole-io", "--of", "xml"))
    view: View = {"gpus": {}, "nics": [], "cpus": len(root.findall(".//object[@type='PU']"))}

    def visit(element: ElementTree.Element, nodes: int) -> None:
        nodes = int(element.get("nodeset", hex(nodes)), 16)
        if found := re.match(r"(?:03|12).. \[1002:(\w+)\]", element.get("pci_type", "")):
            view["gpus"][element.get("pci_busid")] = {"device_id": int(found[1], 16), "numa": nodes.bit_length() - 1}
        if element.get("osdev_type") in ("2", "3"):
            view["nics"].append(element.get("name"))
        for child in element.findall("object"):
            visit(child, nodes)

    visit(root, 0)
    view["nics"].sort()
    return view


def ibv_devices_view() -> View:
    return {"rdma": sorted(line.split()[0] for line in output("ibv_devices").splitlines()[2:])}


print(json.dumps(globals()[sys.argv[1].replace("-", "_") + "_view"]()))
