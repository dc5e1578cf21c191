use std::fs;
use std::io::Write;

use super::*;

fn record(sequence: u64, code: u32) -> String {
    format!("4,{sequence},5140900,-;NVRM: Xid (PCI:0000:3b:00): {code}, pid=7, name=a, fault\n")
}

fn from_kernel(message: &str) -> Option<Xid> {
    parse(format!("4,812,5140900,-;{message}\n").as_bytes())
}

fn codes(xids: io::Result<Vec<Xid>>) -> Vec<u32> {
    xids.unwrap().iter().map(|xid| xid.code).collect()
}

#[test]
fn a_record_gives_its_card_code_process_and_text() {
    let record = b"3,812,5140900,c,caller=T77;NVRM: Xid (PCI:0001:3b:00): 31, pid=42, name=py, MMU Fault\n SUBSYSTEM=pci\n";
    let expected = Xid {
        sequence: 812,
        pci: PciAddress {
            domain: 1,
            bus: 0x3b,
            device: 0,
        },
        code: 31,
        pid: Some(42),
        text: "pid=42, name=py, MMU Fault".into(),
    };
    assert_eq!(parse(record), Some(expected));
}

#[test]
fn the_lines_of_old_and_new_drivers_and_of_mig_are_understood() {
    for (rest, code, pid) in [
        ("PCI:0000:3b:00): 79, GPU has fallen off the bus.", 79, None),
        (
            "PCI:0000:3b:00): 79, pid=0, GPU has fallen off the bus.",
            79,
            None,
        ),
        (
            "PCI:0000:3b:00): 79, pid='<unknown>', name=<unknown>, gone",
            79,
            None,
        ),
        (
            "PCI:0000:3b:00 GPU-I:05): 94, pid=9, name=a, Contained",
            94,
            Some(9),
        ),
        (
            "PCI:0000:3b:00 GPU-I:05 GPU-CI:00): 43, pid=9, name=a, Ch 8",
            43,
            Some(9),
        ),
        ("0000:3b:00): 13, 0003 00000000", 13, None),
    ] {
        let xid = from_kernel(&format!("NVRM: Xid ({rest}")).unwrap();
        assert_eq!(
            (xid.pci.bus, xid.code, xid.pid),
            (0x3b, code, pid),
            "{rest}"
        );
    }
}

#[test]
fn a_process_name_cannot_pose_as_a_fault() {
    let forged = "NVRM: Xid (PCI:0000:01:00): 79, pid=1, x";
    let xid = from_kernel(&format!(
        "NVRM: Xid (PCI:0000:3b:00): 13, pid=9, name={forged}"
    ))
    .unwrap();
    assert_eq!((xid.pci.bus, xid.code, xid.pid), (0x3b, 13, Some(9)));
    for message in [
        format!("audit: comm=;{forged}"),
        format!("a\\x0a{forged}"),
        format!("a\n 4,1,1,-;{forged}"),
        "NVRM: Xid (PCI:[77]: segfault at 0 in 0:1:0): 79, x".to_owned(),
    ] {
        assert_eq!(from_kernel(&message), None, "{message}");
    }
}

#[test]
fn what_a_program_wrote_to_the_log_does_not_count() {
    assert_eq!(parse(b"12,1,1,-;NVRM: Xid (PCI:0000:3b:00): 79, x\n"), None);
}

#[test]
fn a_damaged_record_never_panics_and_damage_to_its_text_keeps_the_code() {
    let mut rng = fastrand::Rng::with_seed(1);
    let text_starts = record(1, 79).find("pid").unwrap();
    for _ in 0..5000 {
        let mut bytes = record(1, 79).into_bytes();
        let at = rng.usize(..bytes.len());
        bytes[at] = rng.u8(..);
        bytes.truncate(rng.usize(at..=bytes.len()));
        let code = parse(&bytes).map(|xid| xid.code);
        assert!(at < text_starts || code == Some(79));
    }
}

#[test]
fn reading_goes_on_past_a_wrapped_ring_and_stops_when_it_would_block() {
    struct Ring(std::vec::IntoIter<Result<String, ErrorKind>>);
    impl Read for Ring {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            self.0.next().unwrap()?.as_bytes().read(buffer)
        }
    }
    let reads = vec![
        Ok(record(1, 48)),
        Err(ErrorKind::BrokenPipe),
        Ok(record(900, 79)),
        Err(ErrorKind::WouldBlock),
        Err(ErrorKind::PermissionDenied),
    ];
    let mut ring = Ring(reads.into_iter());
    assert_eq!(codes(read_device(&mut ring)), [48, 79]);
    assert!(read_device(&mut ring).is_err());
}

#[test]
fn a_plain_file_is_followed_as_it_grows_shrinks_and_is_replaced() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("kmsg");
    fs::write(&path, record(1, 13)).unwrap();
    let mut log = KernelLog::open(&path).unwrap();
    assert_eq!(codes(log.read()), [13]);
    fs::write(&path, record(1, 13) + &record(2, 31)).unwrap();
    assert_eq!(codes(log.read()), [13, 31]);
    fs::write(&path, record(1, 48) + &record(2, 64)).unwrap();
    assert_eq!(codes(log.read()), [48, 64]);
    fs::remove_file(&path).unwrap();
    assert_eq!(log.read().unwrap(), []);
    fs::write(&path, record(3, 79)).unwrap();
    assert_eq!(codes(log.read()), [79]);
}

#[test]
fn a_line_written_byte_by_byte_never_gives_half_a_code() {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    let mut log = KernelLog::open(file.path()).unwrap();
    let mut found = Vec::new();
    for byte in (record(1, 119) + &record(2, 79)).bytes() {
        file.write_all(&[byte]).unwrap();
        found.extend(codes(log.read()).pop());
    }
    found.dedup();
    assert_eq!(found, [119, 79]);
}

#[test]
fn a_bom_crlf_a_huge_line_and_no_last_newline_change_nothing() {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    let huge = "x".repeat(LONGEST_RECORD) + &record(2, 64);
    let text = format!("\u{feff}{}{huge}{}", record(1, 48), record(3, 79));
    file.write_all(text.trim_end().replace('\n', "\r\n").as_bytes())
        .unwrap();
    let expected = [record(1, 48), record(3, 79)].map(|line| parse(line.as_bytes()).unwrap());
    assert_eq!(
        KernelLog::open(file.path()).unwrap().read().unwrap(),
        expected
    );
}
