//! Asks the master for a job's requests, for when execd's job file is in a format not known here.

use std::time::Duration;

use anyhow::{Context, Result};
use roxmltree::{Document, Node};

use super::resources::{Consumable, Request, Resources};
use super::shepherd::Installation;
use crate::daemon;

/// Runs `qstat -j JOB_ID -xml`, and kills it after `timeout`. It inherits the caller's limits.
pub fn query(installation: &Installation, job_id: u32, timeout: Duration) -> Result<Resources> {
    let mut qstat = daemon::client(&installation.qstat);
    qstat
        .args(["-j", &job_id.to_string(), "-xml"])
        .envs(installation.environment.iter().cloned());
    daemon::ask(&mut qstat, timeout)
        .and_then(|xml| parse(&xml, job_id))
        .with_context(|| {
            let program = installation.qstat.display();
            format!("{program} -j {job_id} -xml must work for root on this host")
        })
}

/// The hard requests of job `job_id`, from the output of `qstat -j JOB_ID -xml`.
pub fn parse(xml: &[u8], job_id: u32) -> Result<Resources> {
    // qstat escapes markup in users' text, but passes on bytes that XML forbids.
    let forbidden = |c| matches!(c, '\0'..='\x08' | '\x0b' | '\x0c' | '\x0e'..='\x1f' | '\u{fffe}' | '\u{ffff}');
    let xml = String::from_utf8_lossy(xml).replace(forbidden, "\u{fffd}");
    let document = Document::parse(&xml).context("the answer is not XML")?;
    let job = items(document.root_element(), "djob_info")
        .find(|&job| number(job, "JB_job_number") == Some(job_id))
        .with_context(|| format!("the master does not know job {job_id}"))?;

    let mut requests: Vec<_> = items(job, "JB_hard_resource_list").map(request).collect();
    // Open Cluster Scheduler has a set of requests for the job (scope 0), its master and its slaves.
    for set in items(job, "JB_request_set_list") {
        for mut request in items(set, "JRS_hard_resource_list").map(request) {
            if number(set, "JRS_scope") != Some(0) && request.consumable != Consumable::No {
                request.consumable = Consumable::Unknown;
            }
            requests.push(request);
        }
    }
    Ok(Resources(requests))
}

/// A missing part is kept as unknown, and is an error only if that request matters.
fn request(entry: Node) -> Request {
    Request {
        name: text(entry, "CE_name").to_owned(),
        // 8.1.9 misspells the escape for `<`.
        text: text(entry, "CE_stringval").replace("%lt;", "<"),
        value: text(entry, "CE_doubleval").parse().unwrap_or(f64::NAN),
        consumable: number(entry, "CE_consumable")
            .map_or(Consumable::Unknown, Consumable::from_code),
    }
}

/// The entries of a list, whose own tag differs between versions.
fn items<'a, 'x>(parent: Node<'a, 'x>, list: &'static str) -> impl Iterator<Item = Node<'a, 'x>> {
    (parent
        .children()
        .filter(move |node| node.has_tag_name(list)))
    .flat_map(|list| list.children().filter(Node::is_element))
}

fn text<'a>(parent: Node<'a, '_>, field: &str) -> &'a str {
    let node = parent.children().find(|node| node.has_tag_name(field));
    node.and_then(|node| node.text()).unwrap_or_default()
}

fn number(parent: Node, field: &str) -> Option<u32> {
    text(parent, field).parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sge::fixtures::{JOBS, read, summary};

    #[test]
    fn every_kind_of_job_yields_its_hard_requests_and_markup_forges_none() {
        for (name, id, expected) in JOBS {
            let resources = parse(&read(name, "xml"), id).unwrap();
            assert_eq!(summary(&resources), expected, "{name}");
        }
        let raw = parse(&read("raw-request", "xml"), 21).unwrap();
        assert_eq!(raw.get("note").unwrap().text, "x|a<b>&\u{fffd}\u{fffd}");
    }

    #[test]
    fn an_answer_that_lacks_the_job_is_not_a_job_without_requests() {
        let xml = read("serial", "xml");
        assert!(parse(&xml, 2).is_err());
        assert!(parse(&xml[..xml.len() / 2], 1).is_err());
        assert!(parse(b"<unknown_jobs><>1</></unknown_jobs>", 1).is_err());
    }

    #[test]
    fn a_request_set_counts_only_if_it_is_for_the_whole_job() {
        let count = |scope: u32| {
            let xml = format!(
                "<r><djob_info><e><JB_job_number>1</JB_job_number><JB_request_set_list><e>\
                 <JRS_scope>{scope}</JRS_scope><JRS_hard_resource_list><e><CE_name>gpu</CE_name>\
                 <CE_doubleval>2.000000</CE_doubleval><CE_consumable>3</CE_consumable></e>\
                 </JRS_hard_resource_list></e></JB_request_set_list></e></djob_info></r>"
            );
            parse(xml.as_bytes(), 1).unwrap().gpu_count("gpu", 0, 4)
        };
        assert_eq!(count(0).unwrap(), 2);
        assert!(count(2).is_err());
    }

    fn ask(behaviour: &str, timeout: Duration) -> Result<Resources> {
        let installation = Installation {
            qstat: concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/sge/qstat").into(),
            environment: vec![("SGE_CELL", behaviour.into())],
        };
        query(&installation, 1, timeout)
    }

    #[test]
    fn qstat_runs_in_a_clean_environment() {
        let resources = ask("answer", Duration::from_secs(60)).unwrap();
        assert_eq!(summary(&resources), "gpu=2 PerSlot");
    }

    #[test]
    fn a_refusal_a_flood_and_a_hang_each_name_their_cause() {
        for (behaviour, milliseconds, cause) in [
            ("refuse", 60_000, "neither submit nor admin host"),
            ("flood", 60_000, "bytes long"),
            ("hang", 50, "no answer in time"),
            ("close-and-hang", 50, "no answer in time"),
        ] {
            let error = ask(behaviour, Duration::from_millis(milliseconds)).unwrap_err();
            assert!(format!("{error:#}").contains(cause), "{error:#}");
        }
    }
}
