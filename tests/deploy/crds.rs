use std::collections::BTreeMap;
use std::fs;

use crate::{generated_crds, repository};

#[test]
fn the_charts_crds_are_those_of_the_types() {
    let folder = repository("deploy/charts/tenon/crds");
    let file = |crd: &serde_json::Value| {
        let text =
            format!("# Generated from the controller's types.\n{}", serde_saphyr::to_string(crd).unwrap());
        (folder.join(format!("{}.yaml", crd["metadata"]["name"].as_str().unwrap())), text)
    };
    let generated: BTreeMap<_, _> = generated_crds().iter().map(file).collect();
    if std::env::var_os("TENON_UPDATE_CRDS").is_some() {
        generated.iter().for_each(|(path, text)| fs::write(path, text).unwrap());
    }

    let paths = fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path());
    let stored: BTreeMap<_, _> =
        paths.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect();

    assert!(stored == generated, "run `TENON_UPDATE_CRDS=1 cargo test --test deploy crds`");
}
