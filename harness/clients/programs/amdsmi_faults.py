"""Prints what AMD's amdsmi package makes of three readings of the power, and of a call that is not modelled."""

import amdsmi as smi

smi.amdsmi_init()
gpu = smi.amdsmi_get_processor_handles()[0]
for ask in [lambda: smi.amdsmi_get_power_info(gpu)["socket_power"]] * 3 + [lambda: smi.amdsmi_reset_gpu(gpu)]:
    try:
        print(ask())
    except smi.AmdSmiLibraryException as error:
        print(type(error).__name__, error.get_error_code())
smi.amdsmi_shut_down()
