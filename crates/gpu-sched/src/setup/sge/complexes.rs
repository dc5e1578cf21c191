//! The complexes that gpulatch needs, and those of the site's that get in their way.

use super::qconf::{Object, Setting};
use crate::{
    report,
    setup::{Change, Host, Plan, Problem, place::Place},
};

pub(super) fn add(plan: &mut Plan, host: &Host, present: &Object, cards: usize) {
    let resource = &host.config.sge.resource;
    let default = host.config.sge.default_request;
    let requests = [
        format!("{resource} {resource} INT <= YES YES {default} 0"),
        "gpu_mem gpu_mem MEMORY <= YES NO 0 0".into(),
        "gpu_model gpu_model RESTRING == YES NO NONE 0".into(),
    ];
    for line in requests.into_iter().chain(report::sge::complexes(cards)) {
        let words: Vec<_> = line.split_whitespace().collect();
        let [name, columns @ ..] = &words[..] else {
            continue;
        };
        let place = Place::Sge(Setting::Complex {
            name: name.to_string(),
        });
        if present.get(name).is_some() || plan.changes.iter().any(|change| change.place == place) {
            continue;
        }
        match present
            .0
            .iter()
            .find(|(_, theirs)| theirs.split(' ').next() == Some(name))
        {
            None => plan.changes.push(Change {
                place,
                from: None,
                to: Some(columns.join(" ")),
            }),
            Some((other, _)) => plan.stop(Problem::new(
                format!("{name} is the shortcut of the complex {other}"),
                match name == resource {
                    true => format!(
                        "if that counts GPUs, {}",
                        set("resource", format!("{other:?}"))
                    ),
                    false => "give that complex another shortcut, with qconf -mc".into(),
                },
            )),
        }
    }
}

pub(super) fn check_consumables(plan: &mut Plan, host: &Host, complexes: &Object) {
    let settings = &host.config.sge;
    let resource = &settings.resource;
    let is_wanted_rsmap = || format!("{resource} is no RSMAP, but sge.rsmap is true");
    if settings.rsmap && complexes.get(resource).is_none() {
        plan.stop(Problem::new(is_wanted_rsmap(), set("rsmap", false)));
    }
    for (name, columns) in &complexes.0 {
        let [_, kind, _, _, consumable, default, ..] = columns.split(' ').collect::<Vec<_>>()[..]
        else {
            continue;
        };
        if name != resource {
            let lower = name.to_lowercase();
            let counts = consumable != "NO" && kind != "MEMORY";
            if counts && ["gpu", "cuda"].iter().any(|word| lower.contains(word)) {
                plan.warnings.push(Problem::new(
                    format!("the consumable {name} looks like {resource}, but a job that requests it gets no GPU"),
                    format!("if it is the one that your users request, {}", set("resource", format!("{name:?}"))),
                ));
            }
        } else if consumable == "NO" {
            plan.stop(Problem::new(
                format!(
                    "the complex {name} is not consumable, so Grid Engine cannot count GPUs with it"
                ),
                format!("with qconf -mc, make its line: {name} {name} INT <= YES YES 0 0"),
            ));
        } else if settings.rsmap != (kind == "RSMAP") {
            let what = match settings.rsmap {
                true => is_wanted_rsmap(),
                false => format!("{name} is an RSMAP, whose ids gpulatch would ignore"),
            };
            plan.stop(Problem::new(what, set("rsmap", !settings.rsmap)));
        } else if let Ok(default) = default.parse::<f64>().map(f64::ceil)
            && default != f64::from(settings.default_request)
        {
            plan.warnings.push(Problem::new(
                format!(
                    "a job that does not name {name} is charged {default}, but gets {}",
                    settings.default_request
                ),
                set("default_request", default),
            ));
        }
    }
}

fn set(key: &str, value: impl std::fmt::Display) -> String {
    format!(
        "set {key} = {value} under [sge] in {}",
        gpu_core::SYSTEM_CONFIG
    )
}
