#![no_main]

use gpu_core::kernel_log::parse;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = parse(bytes);

    // A user chooses the name of a process, and must not be able to choose the card or the code.
    let start = b"4,812,5140900,-;NVRM: Xid (PCI:0000:3b:00): 31, pid=42, name=";
    let xid = parse(&[start, bytes].concat()).expect("the record is an Xid");
    assert_eq!((xid.sequence, xid.code, xid.pid), (812, 31, Some(42)));
    assert_eq!(Some(xid.pci), "0000:3b:00".parse().ok());
});
