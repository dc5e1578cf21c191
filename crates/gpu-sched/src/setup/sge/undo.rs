//! What makes undoing harder in Grid Engine: complexes belong to the whole cell, and the master
//! keeps one for as long as anything refers to it, even a load value.

use super::qconf::{Object, Setting, client, this_host};
use crate::say;
use gpu_core::Result;
use std::time::{Duration, Instant};

/// execd hears of a change with one load report, and drops the values with the next. They are 40 s
/// apart by default.
const SENSOR_PATIENCE: Duration = Duration::from_secs(150);

/// `Some` says why the setting has to stay as it is.
pub fn restore(setting: &Setting, value: Option<&str>, resource: &str) -> Result<Option<String>> {
    if let Setting::Complex { name } = setting
        && let Some(host) = host_that_needs(name, resource)?
    {
        return Ok(Some(format!("{host} still has GPUs")));
    }
    match setting.write(value) {
        Err(denial) if denial.message.contains("still referenced") => {
            return Ok(Some("the cell still refers to it".into()));
        }
        other => other?,
    }
    if let Setting::Parameter { host, .. } = setting
        && is_sensor_heard(host)?
    {
        say("waiting for the load sensor's values to go, which takes up to two load reports");
        let start = Instant::now();
        while start.elapsed() < SENSOR_PATIENCE && is_sensor_heard(host)? {
            std::thread::sleep(Duration::from_secs(1));
        }
    }
    Ok(None)
}

fn is_sensor_heard(host: &str) -> Result<bool> {
    let object = Object::show(&["-se", host])?;
    Ok(object
        .get("load_values")
        .is_some_and(|values| values.contains("gpu.healthy=")))
}

/// The master would miss a host that is down, or whose sensor has yet to report.
fn host_that_needs(complex: &str, resource: &str) -> Result<Option<String>> {
    let (own, table) = (this_host()?, client("qhost", &["-F", resource])?);
    let mut host = "";
    for line in table.lines() {
        if !line.starts_with(' ') {
            host = line.split(' ').next().unwrap_or_default();
        } else if line.contains(&format!(":{resource}="))
            && (complex == resource || own.split('.').next() != host.split('.').next())
        {
            // What qhost shows may be no more than a load value.
            let capacity = Setting::Capacity {
                host: host.into(),
                resource: resource.into(),
            };
            if capacity.read()?.is_some() {
                return Ok(Some(host.into()));
            }
        }
    }
    Ok(None)
}
