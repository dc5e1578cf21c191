use std::fs;

use clap::Parser;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::*;

#[derive(Parser)]
struct Command {
    #[command(flatten)]
    args: Args,
}

/// A line with the required keys only, for two hours of one GPU, with `changes` laid over it.
fn line(changes: Value) -> String {
    let mut record = json!({
        "schema": 1, "user": "alice", "job": "1", "gpus": ["GPU-a"], "energy_joules": null,
        "start": "2026-01-01T23:00:00Z", "end": "2026-01-02T01:00:00.000Z",
    });
    for (key, value) in changes.as_object().unwrap() {
        record[key] = value.clone();
    }
    format!("{record}\n")
}

fn job(id: u32) -> String {
    line(json!({"job": id.to_string()}))
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

struct Node(TempDir);

impl Node {
    fn with_log(log: impl AsRef<[u8]>) -> Self {
        Self(tempfile::tempdir().unwrap()).and("usage.jsonl", log)
    }

    fn and(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
        self
    }

    fn path(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }

    /// The output and the warnings.
    fn run(&self, words: &[&str]) -> anyhow::Result<(String, Vec<String>)> {
        let args = Command::try_parse_from(["usage"].iter().chain(words))?.args;
        let (mut out, mut warnings) = (Vec::new(), Vec::new());
        let report = gather(&args, self.0.path(), &mut |warning| warnings.push(warning))?;
        print(&report, &args, ColorChoice::Never, &mut out)?;
        Ok((String::from_utf8(out)?, warnings))
    }

    fn json(&self, words: &[&str]) -> Value {
        serde_json::from_str(&self.run(&[words, &["--format=json"]].concat()).unwrap().0).unwrap()
    }

    fn csv_rows(&self, words: &[&str]) -> Vec<String> {
        let (out, _) = self.run(&[words, &["--format=csv"]].concat()).unwrap();
        out.lines().skip(1).map(String::from).collect()
    }
}

fn three_claims() -> Node {
    let pair = json!({
        "gpus": ["GPU-a", "GPU-b"], "energy_joules": 7.2e6, "mean_utilization": 75,
        "gpu_energy_joules": [5.4e6, 1.8e6], "gpu_utilization": [100, 50],
    });
    Node::with_log(line(json!({"user": "bob", "job": null})) + &line(pair) + &job(2))
}

#[test]
fn the_table_says_how_much_was_measured_and_shows_no_zero_for_the_rest() {
    let (table, warnings) = three_claims().run(&[]).unwrap();
    let expected = "\
USER   CLAIMS  GPU HOURS   kWh  MEASURED  IDLE  MEASURED
alice       2       6.00  2.00       67%   25%       67%
bob         1       2.00     -        0%     -        0%
total       3       8.00  2.00       50%   25%       50%
";
    assert_eq!(anstream::adapter::strip_str(&table).to_string(), expected);
    assert!(warnings.is_empty());
}

#[test]
fn json_keeps_null_for_what_was_not_measured() {
    let figures = json!({
        "claims": 1, "gpu_hours": 2.0, "energy_joules": null, "energy_kwh": null,
        "energy_measured_hours": 0.0, "idle_share": null, "idle_measured_hours": 0.0,
    });
    let mut row = figures.clone();
    (row["user"], row["job"]) = (json!("bob"), Value::Null);
    assert_eq!(
        three_claims().json(&["--by=job", "--user=bob"]),
        json!({"schema": 1, "by": "job", "since": null, "rows": [row], "total": figures})
    );
}

#[test]
fn a_gpu_gets_its_own_readings_or_else_an_even_part() {
    let node = three_claims();
    let expected = [
        "GPU-a,3,6.0,5400000.0,1.5,2.0,0.0,2.0",
        "GPU-b,1,2.0,1800000.0,0.5,2.0,0.5,2.0",
    ];
    assert_eq!(node.csv_rows(&["--by=gpu"]), expected);
    assert_eq!(node.json(&["--by=gpu"])["total"], node.json(&[])["total"]);

    let node = Node::with_log(line(
        json!({"gpus": ["GPU-a", "GPU-b"], "energy_joules": 7.2e6}),
    ));
    assert_eq!(
        node.csv_rows(&["--by=gpu"])[1],
        "GPU-b,1,2.0,3600000.0,1.0,2.0,,0.0"
    );
}

#[test]
fn a_job_on_two_nodes_is_one_row_and_another_users_job_of_that_id_is_not_in_it() {
    let node =
        Node::with_log(job(1) + &line(json!({"gpus": ["GPU-z"]})) + &line(json!({"user": "bob"})));
    assert_eq!(
        node.csv_rows(&["--by=job"]),
        ["alice,1,2,4.0,,,0.0,,0.0", "bob,1,1,2.0,,,0.0,,0.0"]
    );
}

#[test]
fn since_counts_only_the_part_of_a_claim_inside_the_window() {
    let node = Node::with_log(line(json!({"energy_joules": 7.2e6})));
    assert_eq!(
        node.csv_rows(&["--since=2026-01-02"]),
        ["alice,1,1.0,3600000.0,1.0,1.0,,0.0"]
    );
    assert_eq!(
        node.json(&["--since=2026-01-02 00:30"])["total"]["gpu_hours"],
        0.5
    );
    assert_eq!(
        node.json(&["--since=2026-01-02T01:00:00Z"])["total"]["claims"],
        0
    );
    assert_eq!(node.json(&["--since=9000y"])["total"]["gpu_hours"], 2.0);
    for unclear in [
        "--since=7",
        "--since=01/02/2026",
        "--since=2026-02-30",
        "--since=2026-01-02T00:00:00.5+02:00",
    ] {
        assert!(
            node.run(&[unclear])
                .unwrap_err()
                .to_string()
                .contains("such as 7d")
        );
    }
}

#[test]
fn a_clock_set_back_and_impossible_readings_subtract_nothing() {
    let odd = json!({"end": "2026-01-01T00:00:00Z", "energy_joules": -5, "mean_utilization": 900});
    assert_eq!(
        Node::with_log(line(odd)).csv_rows(&[]),
        ["alice,1,0.0,,,0.0,,0.0"]
    );
}

#[test]
fn rotations_are_read_and_a_directory_is_searched_through() {
    let node = Node::with_log(job(1))
        .and("usage.jsonl.1", job(2))
        .and("usage.jsonl.2.gz", [gzip(&job(3)), gzip(&job(4))].concat())
        .and("usage.jsonl-20260101.gz", gzip(&job(5)))
        .and("rack/node2/usage.jsonl", job(6))
        .and("rack/node3.jsonl", job(7))
        .and("notes.txt", job(8));
    std::os::unix::fs::symlink("..", node.path("rack/up")).unwrap();
    assert_eq!(node.json(&[])["total"]["claims"], 5);
    assert_eq!(node.json(&[&node.path("")])["total"]["claims"], 7);
    assert_eq!(node.json(&[&node.path("notes.txt")])["total"]["claims"], 1);
}

#[test]
fn a_claim_in_two_copies_of_a_log_counts_once() {
    let log = job(1) + &line(json!({"claim": "c1"})) + &line(json!({"claim": "c2"}));
    let node = Node::with_log(&log).and("usage.jsonl.1.gz", gzip(&log));
    assert_eq!(node.json(&[])["total"]["gpu_hours"], 6.0);
}

#[test]
fn a_bom_crlf_blank_lines_and_unknown_keys_change_nothing() {
    let log = format!(
        "\u{feff}{}\n{}",
        job(1),
        line(json!({"job": "2", "new": [{}]}))
    );
    let saved = Node::with_log(log.trim_end().replace('\n', "\r\n"));
    assert_eq!(
        saved.run(&[]).unwrap(),
        Node::with_log(job(1) + &job(2)).run(&[]).unwrap()
    );
}

#[test]
fn a_bad_line_costs_that_line_and_one_warning() {
    for (bad, reason) in [
        (job(9)[..30].to_owned(), "torn"),
        (line(json!({"schema": 2})), "schema 2"),
        (line(json!({"schema": 2, "gpus": 4})), "schema 2"),
        (line(json!({"start": "yesterday"})), "not in UTC, like"),
        ("x".repeat(3 << 20), "longer than 1 MiB"),
    ] {
        let node = Node::with_log(format!("{}{1}\n{2}{1}", job(1), bad.trim_end(), job(2)));
        assert_eq!(node.json(&[])["total"]["claims"], 2);
        let [warning] = node.run(&[]).unwrap().1.try_into().unwrap();
        assert!(
            warning.starts_with(&node.path("usage.jsonl:2: ")),
            "{warning}"
        );
        assert!(
            warning.contains(reason) && warning.contains("1 more"),
            "{warning}"
        );
    }
}

#[test]
fn an_archive_that_is_cut_short_gives_what_it_holds_and_a_warning() {
    let cut = [&gzip(&job(2)), &gzip(&job(3))[..20]].concat();
    let node = Node::with_log(job(1)).and("usage.jsonl.1.gz", cut);
    assert_eq!(node.json(&[])["total"]["claims"], 2);
    assert!(node.run(&[]).unwrap().1[0].contains("usage.jsonl.1.gz:2: skipped the rest"));
}

#[test]
fn a_path_that_gives_no_log_is_an_error_but_a_node_with_none_yet_is_not() {
    let node = Node(tempfile::tempdir().unwrap()).and("other/log.xz", "");
    for (name, cause) in [
        ("typo", "No such file"),
        ("other", ".jsonl"),
        ("other/log.xz", "decompress"),
    ] {
        let error = format!("{:#}", node.run(&[&node.path(name)]).unwrap_err());
        assert!(error.contains(name) && error.contains(cause), "{error}");
    }
    assert_eq!(node.json(&[])["rows"], json!([]));
    assert!(node.run(&[]).unwrap().1[0].contains("no usage log"));
}

#[test]
fn a_users_text_stays_text_in_every_format() {
    let hostile = "=cmd|\"a,b\"\n\x1b[2J\u{9b}\u{202e}😀";
    let node = Node::with_log(line(json!({"user": " @x", "job": hostile})));
    let row = r#"' @x,"'=cmd|""a,b""\n\u{1b}[2J\u{9b}\u{202e}😀",1,2.0,,,0.0,,0.0"#;
    assert_eq!(node.csv_rows(&["--by=job"]), [row]);
    assert_eq!(node.json(&["--by=job"])["rows"][0]["job"], hostile);
    for format in ["table", "json"] {
        let (out, _) = node.run(&["--by=job", "--format", format]).unwrap();
        assert!(
            !out.contains("\x1b[2J") && !out.contains(['\u{9b}', '\u{202e}']),
            "{out:?}"
        );
    }
}

#[test]
fn a_closed_pipe_is_known_for_what_it_is_in_every_format() {
    let node = Node::with_log((0..5000).map(job).collect::<String>());
    for format in ["table", "json", "csv"] {
        let args = Command::parse_from(["usage", "--by=job", "--format", format]).args;
        let report = gather(&args, node.0.path(), &mut drop).unwrap();
        let (_, mut pipe) = io::pipe().unwrap();
        assert_eq!(
            print(&report, &args, ColorChoice::Never, &mut pipe)
                .unwrap_err()
                .kind(),
            io::ErrorKind::BrokenPipe
        );
    }
}

#[test]
fn a_long_log_keeps_its_order_and_its_line_numbers() {
    let jobs = |ids: std::ops::Range<u32>| ids.map(job).collect::<String>();
    let node = Node::with_log(jobs(0..9000) + "{\n" + &jobs(5000..15_000));
    let (out, warnings) = node.run(&["--by=job", "--format=csv"]).unwrap();
    let expected = (0..15_000).map(|id| format!("alice,{id},1,2.0,,,0.0,,0.0"));
    assert!(out.lines().skip(1).eq(expected));
    assert!(warnings[0].contains("usage.jsonl:9001: "), "{warnings:?}");
    let (out, _) = node.run(&["--by=job", "--format=json"]).unwrap();
    assert_eq!(
        serde_json::from_str::<Value>(&out).unwrap()["rows"][14_999]["job"],
        "14999"
    );
    let (out, _) = node.run(&["--by=job"]).unwrap();
    assert!(out.lines().all(|row| row.len() == out.find('\n').unwrap()));
}

#[test]
fn a_job_id_comes_back_whole_wherever_it_is_split() {
    let ids = [
        "7.head.example.org",
        "7.other",
        "7[2].head.example.org",
        "7.1",
        "7",
        "a.b",
        "7.é",
    ];
    let log = ids.map(|id| line(json!({"claim": id, "job": id})));
    let report = Node::with_log(log.concat()).json(&["--by", "job"]);
    let rows = report["rows"].as_array().unwrap();
    assert_eq!(Vec::from_iter(rows.iter().map(|row| &row["job"])), ids);
}
