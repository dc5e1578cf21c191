//! What makes undoing harder in Grid Engine: complexes belong to the whole cell, and the master
//! keeps one for as long as anything refers to it, even a load value.

use super::{
    Inherited,
    qconf::{Object, Setting, client, this_host},
};
use crate::{say, setup::host::runs};
use gpu_core::{Kind, Result};
use std::time::{Duration, Instant};

/// execd hears of a change with one load report, and drops the values with the next. They are 40 s
/// apart by default.
const SENSOR_PATIENCE: Duration = Duration::from_secs(150);

/// `Some` says why the setting has to stay as it is.
pub fn restore(setting: &Setting, value: Option<&str>, resource: &str) -> Result<Option<String>> {
    let Setting::Complex { name } = setting else {
        return setting.write(value).map(|()| None);
    };
    if let Some(host) = host_that_needs(name, resource)? {
        return Ok(Some(format!("{host} still has GPUs")));
    }
    let is_in_use = |written: &Result<()>| {
        written
            .as_ref()
            .is_err_and(|denial| denial.message.contains("still referenced"))
    };
    let mut written = setting.write(value);
    if is_in_use(&written) {
        await_silence(&this_host()?)?;
        written = setting.write(value);
    }
    match is_in_use(&written) {
        true => Ok(Some("the cell still refers to it".into())),
        false => written.map(|()| None),
    }
}

/// Returns once the values of a sensor that has been taken out are gone.
fn await_silence(host: &str) -> Result<()> {
    let sensors = Inherited::by(host)?;
    if sensors
        .get("load_sensor")
        .is_some_and(|list| runs(list, "gpu-sensor"))
        || !is_sensor_heard(host)?
    {
        return Ok(());
    }
    say("waiting for the load sensor's values to go, which takes up to two load reports");
    let start = Instant::now();
    while is_sensor_heard(host)? {
        if start.elapsed() > SENSOR_PATIENCE {
            return Err(Kind::NotNow.because("the sensor's values are still there; check that sge_execd runs, and run --undo again"));
        }
        std::thread::sleep(Duration::from_secs(1));
    }
    Ok(())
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
