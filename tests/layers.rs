//! The rules of docs/architecture.md about what each crate may know.

#![allow(clippy::unwrap_used)]

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use regex::Regex;
use walkdir::WalkDir;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// The crates that a build of `package` alone links, by Cargo's own account.
fn dependencies(package: &str, flags: &[&str]) -> BTreeSet<String> {
    let output = Command::new(env!("CARGO"))
        .args(["tree", "--offline", "--edges=normal", "--prefix=none", "--package", package])
        .args(flags)
        .current_dir(ROOT)
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let tree = String::from_utf8(output.stdout).unwrap();
    tree.lines().skip(1).filter_map(|line| line.split(' ').next()).map(str::to_owned).collect()
}

#[test]
fn each_crate_links_only_what_its_layer_may() {
    const PROVIDERS: &str = "aws-(sdk|config|smithy).*|tenon-provider-(aws|fake|inventory)";
    const SDK: &str = "aws-(sdk|config|smithy).*|tenon-provider-aws";
    for (package, needed, forbidden) in [
        ("tenon-provider-api", "serde", "tenon-.*|aws-.*|tokio|kube.*"),
        (
            "tenon-planner",
            "tenon-provider-api",
            &format!("{PROVIDERS}|tenon-(controller|e2e)|tokio|kube.*|hyper"),
        ),
        ("tenon-controller", "tenon-planner", &format!("{PROVIDERS}|tenon-e2e")),
        ("tenon-provider-aws", "aws-sdk-ec2", "tenon-(planner|controller|e2e|provider-fake)"),
        ("tenon-provider-fake", "axum", SDK),
        ("tenon-e2e", "tenon-controller", SDK),
        ("tenon-provider-inventory", "tenon-controller", &format!("{PROVIDERS}|tenon-e2e")),
    ] {
        let linked = dependencies(package, &[]);
        assert!(linked.contains(needed), "{package} no longer links {needed}, so this test may see nothing");
        let forbidden = Regex::new(&format!("^({forbidden})$")).unwrap();
        let found: Vec<_> = linked.iter().filter(|name| forbidden.is_match(name)).collect();
        assert!(found.is_empty(), "{package} links {found:?}");
    }
}

#[test]
fn the_production_binary_has_no_harness() {
    let linked = dependencies("tenon", &["--no-default-features"]);
    assert!(linked.contains("tenon-provider-aws"));
    for harness in ["tenon-e2e", "tenon-provider-fake", "testcontainers"] {
        assert!(!linked.contains(harness), "{harness}");
    }
}

#[test]
fn the_core_has_no_word_of_one_cloud() {
    let word = r"(?i)(\b|_)(aws|amazon\w*|eks|ebs|amis?|iam|sqs|enis?|bottlerocket|al2023)(\b|_)|ec2|\b[a-z]{2}-(east|west)-\d";
    let word = Regex::new(&format!("{word}|(?-i)Aws|Eks|Ebs")).unwrap();
    assert!(word.is_match("karpenter.k8s.aws/x") && word.is_match("EC2NodeClass") && !word.is_match("draws"));
    let mut found = Vec::new();
    for folder in ["planner/src", "controller/src", "provider-api/src"] {
        for file in WalkDir::new(Path::new(ROOT).join(folder)).into_iter().map(Result::unwrap) {
            let text = fs::read_to_string(file.path()).unwrap_or_default();
            // The TLS library's name is no knowledge of a cloud.
            let lines =
                text.lines().zip(1..).filter(|(line, _)| word.is_match(&line.replace("aws_lc_rs", "")));
            found.extend(
                lines.map(|(line, number)| format!("{}:{number}: {}", file.path().display(), line.trim())),
            );
        }
    }
    assert!(found.is_empty(), "{}", found.join("\n"));
}
