//! Grid Engine: complexes, hooks, this host's capacity and the load sensor.

mod complexes;
mod qconf;
mod undo;

pub(super) use qconf::Setting;
pub(super) use undo::restore;

use super::{
    HookSetting, Host, Plan, Problem, host,
    place::{Place, read_text},
    plan::theirs_then_ours,
};
use gpu_core::{Result, Snapshot};
use qconf::Object;
use std::path::Path;

const ARGUMENTS: &str = "$job_id $ja_task_id $job_owner";

/// In an order that lets no job ask for a GPU here before the hooks are in place.
pub(super) fn plan(plan: &mut Plan, host: &Host, snapshot: Option<&Snapshot>) -> Result<()> {
    let name = qconf::this_host()?;
    let complexes = Object::show(&["-sc"])?;
    let cards = snapshot.map_or(0, |now| {
        now.gpus
            .iter()
            .filter(|gpu| gpu.identity.parent.is_none())
            .count()
    });
    complexes::add(plan, host, &complexes, cards);
    complexes::check_consumables(plan, host, &complexes);

    let inherited = Inherited::by(&name)?;
    let queues = qconf::queues_on(&name)?;
    if queues.is_empty() {
        let fix = format!("qconf -aattr queue hostlist {name} QUEUE");
        plan.stop(Problem::new(format!("no queue has the host {name}"), fix));
    }
    for queue in &queues {
        let instance = Object::show(&["-sq", &format!("{queue}@{name}")])?;
        for attribute in ["epilog", "prolog"] {
            let present = named(instance.get(attribute)).or(inherited.get(attribute));
            add_hook(plan, host, (queue, &name), attribute, present)?;
        }
    }
    if let Some(snapshot) = snapshot.filter(|_| !host.config.sge.rsmap) {
        let capacity = Setting::Capacity {
            host: name.clone(),
            resource: host.config.sge.resource.clone(),
        };
        plan.want(Place::Sge(capacity), snapshot.devices().count().to_string())?;
    }
    add_sensor(plan, host, &name, inherited.get("load_sensor"))
}

/// For this host alone: a hook for the whole queue puts every host that lacks it in state E.
fn add_hook(
    plan: &mut Plan,
    host: &Host,
    (queue, name): (&str, &str),
    attribute: &str,
    present: Option<&str>,
) -> Result<()> {
    let program = format!("gpu-{attribute}");
    plan.need_program(host, &program);
    let option = host
        .config_file
        .iter()
        .map(|file| format!(" --config {file}"));
    let ours = format!(
        "{}{} sge",
        host.program(&program),
        option.collect::<String>()
    );
    let setting = Setting::Queue {
        queue: queue.into(),
        host: name.into(),
        attribute: attribute.into(),
    };
    let Some(present) = present else {
        return plan.want(Place::Sge(setting), format!("root@{ours} {ARGUMENTS}"));
    };

    let (first, their_arguments) = present.split_once(' ').unwrap_or((present, ""));
    let (user, path) = first.split_once('@').unwrap_or(("", first));
    if !host::runs(path, &program) {
        // Their hook keeps its user and its arguments, which follow our three.
        let switch = match user {
            "root" => String::new(),
            "" => "/sbin/runuser -u \"$3\" -- ".into(),
            user => format!("/sbin/runuser -u {user} -- "),
        };
        let script = theirs_then_ours(
            attribute == "epilog",
            &format!("{switch}{path} \"${{@:4}}\""),
            &format!("{ours} \"$1\" \"$2\" \"$3\""),
        );
        let wrapper = format!("/etc/gpulatch/{queue}-{attribute}");
        let value = format!("root@{wrapper} {ARGUMENTS} {their_arguments}");
        let verb = if setting.read()?.is_some() {
            "-mattr"
        } else {
            "-aattr"
        };
        let then = format!(
            "qconf {verb} queue {attribute} '{}' {queue}@{name}",
            value.trim_end()
        );
        plan.stop(Problem::taken(
            &setting.to_string(),
            present,
            &wrapper,
            &script,
            &then,
        ));
    } else if host::script(path.as_ref()).is_some() {
        // What else a site's script does is not for us to run as root.
        if user != "root" {
            let what = format!("{setting} runs {program} from {path}, without root@");
            plan.stop(Problem::new(
                what,
                "if that script is safe to run as root, put root@ before it, with qconf -mq",
            ));
        }
    } else if user != "root"
        || !present.ends_with(&format!(" sge {ARGUMENTS}"))
        || !Path::new(path).exists()
    {
        plan.faults.push(match user {
            "root" => format!("{setting} is {present}, which has the wrong path or arguments"),
            _ => format!("{setting} lacks root@, and only root can lock a job's GPUs"),
        });
        plan.want(Place::Sge(setting), format!("root@{ours} {ARGUMENTS}"))?;
    }
    Ok(())
}

/// A host's own list replaces the global one, so it has to repeat it.
fn add_sensor(plan: &mut Plan, host: &Host, name: &str, present: Option<&str>) -> Result<()> {
    let mut sensors: Vec<_> = present
        .iter()
        .flat_map(|list| list.split([',', ' ']))
        .collect();
    sensors.retain(|sensor| !sensor.is_empty());
    let (ours, theirs): (Vec<&str>, Vec<&str>) = sensors
        .iter()
        .partition(|sensor| host::runs(sensor, "gpu-sensor"));
    let is_about_gpus = |sensor: &&&str| {
        sensor
            .rsplit('/')
            .next()
            .is_some_and(|file| file.contains("gpu") || file.contains("cuda"))
    };
    for sensor in theirs.iter().filter(is_about_gpus) {
        plan.warnings.push(Problem::new(
            format!("the load sensor {sensor} may report the same values as gpu-sensor"),
            format!("if so, take it out with qconf -mconf {name}"),
        ));
    }
    if ours.is_empty() {
        plan.need_program(host, "gpu-sensor");
        plan.note_fixed_config(host, "the load sensor");
        let sensor = host.program("gpu-sensor");
        sensors.push(&sensor);
        let setting = Setting::Parameter {
            host: name.into(),
            name: "load_sensor".into(),
        };
        plan.want(Place::Sge(setting), sensors.join(","))?;
    }
    Ok(())
}

pub(super) fn hook_settings() -> Result<Vec<HookSetting>> {
    let name = qconf::this_host()?;
    let mut settings = Vec::new();
    let mut add = |attribute: &str, owner: &str, value: Option<&str>| {
        let name = format!("the {attribute} of {owner}");
        settings.extend(value.map(|value| HookSetting {
            name,
            value: value.into(),
        }));
    };
    let inherited = Inherited::by(&name)?;
    for attribute in ["prolog", "epilog", "load_sensor"] {
        add(attribute, &name, inherited.get(attribute));
    }
    for queue in qconf::queues_on(&name)? {
        let instance = format!("{queue}@{name}");
        let object = Object::show(&["-sq", &instance])?;
        for attribute in ["prolog", "epilog", "starter_method"] {
            add(attribute, &instance, object.get(attribute));
        }
    }
    // A running job keeps the epilog that it started with.
    for shepherd in host::daemons("sge_shepherd") {
        let config =
            read_text(format!("/proc/{}/cwd/config", shepherd.pid).as_ref()).unwrap_or_default();
        let get = |key| config.lines().find_map(|line| line.strip_prefix(key));
        add(
            "epilog",
            &format!("the running job {}", get("job_id=").unwrap_or("?")),
            get("epilog="),
        );
    }
    Ok(settings)
}

/// What holds on a host where its queue says `NONE`.
struct Inherited {
    own: Object,
    global: Object,
}

impl Inherited {
    fn by(host: &str) -> Result<Self> {
        Ok(Self {
            own: Object::host_configuration(host)?,
            global: Object::show(&["-sconf"])?,
        })
    }

    fn get(&self, name: &str) -> Option<&str> {
        named(self.own.get(name).or(self.global.get(name)))
    }
}

fn named(value: Option<&str>) -> Option<&str> {
    value.filter(|value| !value.eq_ignore_ascii_case("none"))
}
