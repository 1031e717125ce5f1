use super::*;

const WEB: &str = include_str!("web.yaml");

#[track_caller]
fn refused(input: &str, expected: &str) {
    let outcome = tenon(&["plan", "-f", "-"], input);
    assert_eq!((outcome.code, &*outcome.stdout), (2, ""), "{expected}: {}", outcome.stderr);
    assert_eq!(outcome.stderr.lines().count(), 1, "{}", outcome.stderr);
    let (line, message) = expected.split_once(' ').unwrap();
    assert!(
        outcome.stderr.starts_with(&format!("error: standard input:{line}: ")),
        "{expected}: {}",
        outcome.stderr
    );
    assert!(outcome.stderr.contains(message), "{expected}: {}", outcome.stderr);
}

#[test]
fn a_bad_pool_or_class_is_refused_with_its_line_and_what_to_write() {
    for (from, to, expected) in [
        ("karpenter.sh/v1", "karpenter.sh/v1beta1", "1 is not served; convert the object to karpenter.sh/v1"),
        ("kind: NodePool", "kind: Nodepool", "2 write `NodePool`"),
        ("requirements:", "requirments:", "10 unknown field; write `requirements`"),
        ("720h", "30d", "9 write a duration in h, m or s"),
        ("operator: In", "operator: in", "12 write `In`"),
        ("[on-demand]", "[4]", "13 put it in quotes"),
        ("[on-demand]", "[]", "10 needs at least one value"),
        ("[on-demand]", "[\"${CAPACITY}\"]", "13 ${CAPACITY} is not expanded"),
        ("karpenter.sh/capacity-type", "karpenter.sh/capacity", "11 well-known labels"),
        ("spec:\n  template", "spec:\n  limits: {memory: 100GB}\n  template", "6 write a quantity"),
        ("spec:\n  template", "spec:\n  weight: 101\n  template", "6 must be at most 100"),
        ("spec:\n  template", "spec:\n  taints: []\n  template", "6 check its indentation"),
        ("alias: al2023@latest", "id: ${AMI_ID}", "22 ${AMI_ID} is not expanded"),
        ("[on-demand]", "[ondemand]", "10 write on-demand, spot or reserved"),
        (
            "spec:\n  template",
            "spec:\n  disruption: {budgets: [{schedule: 99 * * * *, duration: 1h}]}\n  template",
            "6 budgets[0].schedule",
        ),
        ("  role:", "  rol:", "20 write `role`"),
    ] {
        refused(&POOL.replacen(from, to, 1), expected);
    }
}

#[test]
fn a_bad_workload_is_refused_with_its_line_and_what_to_write() {
    for (from, to, expected) in [
        ("apps/v1", "extensions/v1beta1", "1 convert the object to apps/v1"),
        ("replicas: 3", "replicas: ${REPLICAS}", "6 expand the variable first"),
        ("apps/v1", "app/v1", "1 convert the object to apps/v1"),
        ("kind: Deployment", "kind: Rollout", "2 apps/v1 has no such kind"),
        ("replicas: 3", "replicas: -3", "6 cannot be negative"),
        ("replicas: 3", "replicas: 2000000000", "6 more than the limit of 500000"),
        ("nodeSelector", "nodeSelecter", "13 write `nodeSelector`"),
        ("amd64", "${ARCH}", "14 ${ARCH} is not expanded"),
        ("operator: Exists", "operator: Exist", "16 write Equal or Exists"),
        ("resources:", "resource:", "20 write `resources`"),
        ("          image: web:${TAG}", "          tolerations: []", "19 check its indentation"),
        ("cpu: 500m", "cpu: -1", "22 cannot be negative"),
        ("cpu: 500m", "cpus: 1", "22 not a resource"),
        ("1Gi", "1GB", "23 such as 500m or 4Gi"),
        ("  name: web\nspec", "  name: 7\nspec", "4 needs a name"),
        ("metadata:\n  name: web", "metadata: web", "3 needs a name"),
    ] {
        refused(&WEB.replacen(from, to, 1), expected);
    }
}

#[test]
fn every_fault_is_shown_at_once() {
    let input =
        format!("{}---\n{}", POOL.replace("720h", "30d"), WEB.replace("1Gi", "1GB").replace("500m", "half"));
    assert_eq!(tenon(&["catalog", "-f", "-"], &input).stderr.lines().count(), 3);
}

#[test]
fn a_missing_file_is_bad_input() {
    let outcome = tenon(&["plan", "-f", "absent.yaml"], "");
    assert_eq!(outcome.code, 2);
    assert!(outcome.stderr.starts_with("error: absent.yaml: No such file"), "{}", outcome.stderr);
}

#[test]
fn input_with_no_object_is_never_passed_over_in_silence() {
    let outcome = tenon(&["plan", "-f", "-"], "# helm failed\n");
    assert_eq!(
        (outcome.code, &*outcome.stderr),
        (2, "error: there is no Kubernetes object in standard input\n")
    );
    let with_pool = in_world(M5, &["plan", "-f", "tests/commands/pool.yaml"], "");
    assert!(
        with_pool.stdout.contains("There is no Kubernetes object in standard input."),
        "{}",
        with_pool.stdout
    );
}

#[test]
fn a_pool_of_another_provider_is_left_out_with_a_note() {
    let input = stream(
        &POOL.replace("group: karpenter.k8s.aws", "group: example.com"),
        &[deployment("web", 1, "1", json!({}))],
    );
    let plan = in_world(M5, &["plan", "-o", "json"], &input).json(1);
    assert!(plan["notes"][0].as_str().unwrap().starts_with("standard input:8: NodePool default: "), "{plan}");
}

#[test]
fn doubtful_input_is_planned_with_a_note() {
    let web = WEB
        .replace("1Gi", "512m")
        .replace("image:", "imagee:")
        .replace("      tolerations:", "      fromTheFuture: true\n      tolerations:");
    let notes =
        in_world(M5, &["plan", "-o", "json"], &format!("{web}---\n{POOL}")).json(0)["notes"].to_string();
    for note in ["512Mi is likely meant", "fromTheFuture: unknown field", "write `image`"] {
        assert!(notes.contains(note), "{notes}");
    }
}
