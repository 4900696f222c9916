use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use ringlab_rocmwrap::kernel::{self, FILE_BYTES_MAX, Version};
use rstest::rstest;

use crate::fixture::Fixture;

const RELEASE: &str = "/proc/sys/kernel/osrelease";
const BOOT: &str = "/boot/config-6.8.0-60-generic";
const BOTH: &str = "CONFIG_DMABUF_MOVE_NOTIFY=y\nCONFIG_PCI_P2PDMA=y\n";
const SEARCH: [&str; 9] = [
    "/proc/config.gz",
    BOOT,
    "/usr/src/linux-6.8.0-60-generic/.config",
    "/usr/src/linux/.config",
    "/usr/lib/modules/6.8.0-60-generic/config",
    "/usr/lib/ostree-boot/config-6.8.0-60-generic",
    "/usr/lib/kernel/config-6.8.0-60-generic",
    "/usr/src/linux-headers-6.8.0-60-generic/.config",
    "/lib/modules/6.8.0-60-generic/build/.config",
];

/// A kernel with no configuration and no symbols.
fn silent() -> Fixture {
    Fixture::new(|machine| (machine.kernel.config_path, machine.kernel.symbols) = (None, None))
}

fn gzip(text: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text.as_ref()).unwrap();
    encoder.finish().unwrap()
}

fn supports(fixture: &Fixture) -> bool {
    kernel::supports_dmabuf(&fixture.context())
}

#[rstest]
#[case("6.11.4-45-generic\n", Some((6, 11)))]
#[case("6.8", Some((6, 8)))]
#[case(" 5.15-rc1 \r\n", Some((5, 15)))]
#[case("6.300.1", Some((6, 300)))]
#[case("6", None)]
#[case("6.x", None)]
#[case("v6.8", None)]
#[case("4294967302.8", None)]
#[case("", None)]
#[case("6.8/../x", None)]
fn the_version_is_the_start_of_the_release(#[case] release: &str, #[case] expected: Option<(u32, u32)>) {
    let fixture = silent();
    fixture.os.set_file(RELEASE, release);
    assert_eq!(kernel::version(&fixture.context()), expected.map(|(major, minor)| Version { major, minor }));
    match expected {
        Some((major, minor)) => fixture.assert_logged(&format!("INFO Kernel version {major}.{minor}")),
        None => fixture.assert_logged(&format!("WARN {RELEASE} ")),
    }
}

#[test]
fn the_first_configuration_in_the_search_decides() {
    for (position, path) in SEARCH.into_iter().enumerate() {
        for (own, later, expected) in [(BOTH, "CONFIG_X=y", true), ("CONFIG_X=y", BOTH, false)] {
            let fixture = Fixture::new(|machine| machine.kernel.config_path = None);
            for other in &SEARCH[position..] {
                fixture.os.set_file(other, later);
            }
            fixture.os.set_file(path, own);
            assert_eq!(supports(&fixture), expected, "{path}");
            assert!(matches!(&fixture.log()[..], [line] if line.contains(path)), "{:?}", fixture.log());
        }
    }
}

#[rstest]
#[case("CONFIG_PCI_P2PDMA=y \r\n  CONFIG_DMABUF_MOVE_NOTIFY=y", "")]
#[case("CONFIG_PCI_P2PDMA=y", "CONFIG_DMABUF_MOVE_NOTIFY")]
#[case("CONFIG_DMABUF_MOVE_NOTIFY=y\nCONFIG_PCI_P2PDMA=m", "CONFIG_PCI_P2PDMA")]
#[case("# CONFIG_DMABUF_MOVE_NOTIFY=y\nXCONFIG_PCI_P2PDMA=y", "CONFIG_DMABUF_MOVE_NOTIFY and CONFIG_PCI_P2PDMA")]
#[case("CONFIG_DMABUF_MOVE_NOTIFY=y\nCONFIG_PCI_P2PDMA_X=y", "CONFIG_PCI_P2PDMA")]
#[case("CONFIG_DMABUF_MOVE_NOTIFY=y\nCONFIG_PCI_P2PDMA=y\n# CONFIG_PCI_P2PDMA is not set", "CONFIG_PCI_P2PDMA")]
#[case("CONFIG_DMABUF_MOVE_NOTIFY=y\nCONFIG_PCI_P2PDMA=y\n# CONFIG_OTHER is not set\n# a remark", "")]
fn both_options_must_be_built_in(#[case] config: &str, #[case] missing: &str) {
    let fixture = silent();
    fixture.os.set_file(BOOT, config);
    assert_eq!(supports(&fixture), missing.is_empty());
    let expected = match missing {
        "" => format!("INFO The kernel supports DMA-BUF, according to {BOOT}"),
        _ => format!("INFO DMA-BUF is off: {BOOT} lacks {missing}"),
    };
    assert_eq!(fixture.log(), [expected]);
}

/// Field report F11, with its whole kind: any candidate may be compressed or not, in one member or several.
#[test]
fn f11_a_compressed_configuration_is_read_whatever_the_release_looks_like() {
    let release = format!("6.16.1-0_abc1_rc0_324_g0123abc{}", "_vendor".repeat(20));
    let in_two = [gzip("CONFIG_PCI_P2PDMA=y\n"), gzip("CONFIG_DMABUF_MOVE_NOTIFY=y\n")].concat();
    for path in ["/proc/config.gz".to_owned(), format!("/usr/src/linux-headers-{release}/.config")] {
        for contents in [gzip(BOTH), in_two.clone(), BOTH.into()] {
            let fixture = silent().with("NCCL_DMABUF_ENABLE=1");
            fixture.os.set_file(RELEASE, &release).set_file(&path, contents);
            assert!(fixture.features().dmabuf);
            fixture.assert_logged(&format!("INFO The kernel supports DMA-BUF, according to {path}"));
        }
    }
}

#[test]
fn a_file_that_is_no_use_is_named_and_passed_over() {
    let whole = gzip(BOTH);
    let cases: [(Option<Vec<u8>>, &str); 6] = [
        (Some(vec![]), "/proc/config.gz holds no kernel configuration"),
        (Some(vec![0xff; 100]), "/proc/config.gz holds no kernel configuration"),
        (Some(whole[..whole.len() - 4].to_vec()), "cannot read /proc/config.gz: "),
        (Some(gzip(vec![b' '; FILE_BYTES_MAX + 1])), "cannot read /proc/config.gz: longer than 4194304 bytes when"),
        (Some(vec![b' '; FILE_BYTES_MAX + 1]), "cannot read /proc/config.gz: longer than 4194304 bytes"),
        (None, "cannot read /proc/config.gz: Permission denied"),
    ];
    for (contents, warning) in cases {
        let fixture = silent();
        fixture.os.set_file(BOOT, BOTH).set_file("/proc/config.gz", contents.as_deref().unwrap_or(&whole));
        contents.is_none().then(|| fixture.os.make_unreadable("/proc/config.gz"));
        assert!(supports(&fixture));
        fixture.assert_logged(&format!("WARN {warning}"));
        fixture.assert_logged(&format!("INFO The kernel supports DMA-BUF, according to {BOOT}"));
    }
}

#[test]
fn a_configuration_of_the_largest_size_is_read_to_its_end() {
    let fixture = silent();
    fixture.os.set_file("/proc/config.gz", gzip("\n".repeat(FILE_BYTES_MAX - BOTH.len()) + BOTH));
    assert!(supports(&fixture));
}

#[test]
fn without_a_release_only_the_places_that_need_none_are_searched() {
    let fixture = silent();
    fixture.os.remove(RELEASE).set_file("/boot/config-", "CONFIG_X=y").set_file("/usr/src/linux/.config", BOTH);
    assert!(supports(&fixture));
    assert_eq!(fixture.warnings(), [format!("{RELEASE} gives no kernel release")]);
}

#[rstest]
#[case("0 T pci_p2pdma_add_resource\n0 t dma_buf_move_notify\t[mod]\n", "")]
#[case("0 T dma_buf_move_notify\n", "pci_p2pdma")]
#[case("0 T pci_p2pdma_distance\n0 t other [dma_buf_move_notify]\n", "dma_buf_move_notify")]
#[case("", "dma_buf_move_notify and pci_p2pdma")]
fn the_symbols_decide_where_there_is_no_configuration(#[case] symbols: &str, #[case] missing: &str) {
    let fixture = silent();
    fixture.os.set_file("/proc/kallsyms", "0 T padding\n".repeat(FILE_BYTES_MAX / 10) + symbols);
    assert_eq!(supports(&fixture), missing.is_empty());
    let expected = match missing {
        "" => "INFO The kernel supports DMA-BUF, according to /proc/kallsyms".to_owned(),
        _ => format!("INFO DMA-BUF is off: /proc/kallsyms lacks {missing}"),
    };
    assert_eq!(fixture.log(), [expected]);
}

#[rstest]
#[case("ro iommu=pt quiet\n", "", true)]
#[case("iommu=soft,pt", "", true)]
#[case("iommu=ptx amd_iommu=pt", "", false)]
#[case("ro", "CONFIG_IOMMU_DEFAULT_PASSTHROUGH=y", true)]
#[case("ro", "# CONFIG_IOMMU_DEFAULT_PASSTHROUGH is not set", false)]
fn iommu_passthrough_is_asked_for_or_the_default(#[case] line: &str, #[case] config: &str, #[case] expected: bool) {
    let fixture = silent();
    fixture.os.set_file("/proc/cmdline", line).set_file(BOOT, format!("{BOTH}{config}"));
    assert_eq!(kernel::has_iommu_passthrough(&fixture.context()), expected);
    fixture.features();
    assert_eq!(fixture.warnings().iter().any(|line| line.contains("lacks iommu=pt")), !expected);
}

#[test]
fn a_kernel_with_no_release_is_one_warning() {
    let fixture = Fixture::plain();
    fixture.os.remove(RELEASE);
    assert_eq!(kernel::version(&fixture.context()), None);
    assert_eq!(fixture.warnings(), [format!("{RELEASE} gives no kernel release")]);
}
