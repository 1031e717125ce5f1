use std::fs;

use serde::Deserialize;
use serde_json::json;

use super::*;

const POD: &str = "apiVersion: v1\nkind: Pod\nmetadata:\n  name: web\n";

fn values(text: &str) -> Vec<Value> {
    parse("in", text).unwrap().into_iter().map(|manifest| manifest.value).collect()
}

fn refusal(text: &str) -> String {
    parse("in", text).unwrap_err().to_string()
}

#[test]
fn every_way_of_saving_an_object_reads_the_same() {
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "web"}});
    let item = "- apiVersion: v1\n  kind: Pod\n  metadata: {name: web}\n";
    for text in [
        POD.to_owned(),
        POD.replace('\n', "\r\n"),
        format!("\u{feff}{POD}"),
        format!("---\n# Source: chart/empty.yaml\n---\n{POD}  labels:\nstatus: null\n...\n---\n{{}}\n---\n"),
        format!("apiVersion: v1\nitems:\n{item}kind: List\n"),
        item.to_owned(),
        "items:\n- metadata: {name: web}\napiVersion: v1\nkind: PodList\n".to_owned(),
        "{apiVersion: v1, kind: Pod, metadata: {name: web}}".to_owned(),
        format!("\u{feff}{pod:#}"),
        format!("[{pod}]"),
        format!("{pod}\n---\n"),
        format!(r#"{{"apiVersion": "v1", "items": [{pod}], "kind": "List"}}"#),
        format!(r#"{{"items": [{{"apiVersion": "v1", "items": [{pod}], "kind": "List"}}]}}"#),
    ] {
        assert_eq!(values(&text), std::slice::from_ref(&pod), "{text}");
    }
    assert_eq!(values(&format!("{pod}\n{pod:#}")).len(), 2);
    assert_eq!(
        values(r#"{"apiVersion": "v1", "kind": "Pod", "spec": [2.0, 2.5]}"#)[0]["spec"],
        json!([2, 2.5])
    );
    assert!(values("").is_empty());
    assert!(values("apiVersion: v1\nkind: List\nitems: []").is_empty());
}

#[test]
fn scalars_mean_what_they_mean_to_kubectl() {
    let text = format!(
        "{POD}spec: [0644, 0x1f, -3, 1_000, 0.5, 1e3, yes, 'yes', !!str 1, 1Gi, 1.2.3, 2024-01-01, -inf, --1]"
    );
    let expected =
        json!([420, 31, -3, 1000, 0.5, 1000, true, "yes", "1", "1Gi", "1.2.3", "2024-01-01", "-inf", "--1"]);
    assert_eq!(values(&text)[0]["spec"], expected);
}

#[test]
fn anchors_merge_and_the_last_repeated_key_wins() {
    let text = format!("{POD}base: &base {{a: 1, b: 1}}\nspec:\n  b: 2\n  <<: *base\n  c: 1\n  c: 3\n");
    assert_eq!(values(&text)[0]["spec"], json!({"a": 1, "b": 2, "c": 3}));
}

#[test]
fn a_field_is_found_on_its_line() {
    let yaml = "# é\nitems:\n- {apiVersion: v1, kind: Pod}\n- apiVersion: v1\n  kind: Pod\n  spec:\n    list:\n    - a: 1\n    \
                - a: 1\n      b.c/d: 2\nkind: List\n";
    let pod = &parse("in", yaml).unwrap()[1];
    let line = |path| pod.error(path, "").location.line.unwrap();
    let paths =
        ["", "spec", "spec.list[1]", "spec.list[1].b.c/d", "spec.list[1][b.c/d]", "spec.list[0].absent"];
    assert_eq!(paths.map(line), [4, 6, 9, 10, 10, 8]);

    let json = "{\"items\": [\n{\"apiVersion\": \"v1\",\n\t\"kind\": \"Pod\",\n\t\"spec\": {\n\"a\": 1}}]}";
    assert_eq!(parse("in", json).unwrap()[0].error("spec.a", "bad").to_string(), "in:5: Pod: spec.a: bad");
}

#[test]
fn bad_input_names_its_line_and_cause() {
    let bomb: String =
        (1..12).map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9))).collect();
    for (text, expected) in [
        (format!("{POD}{POD}"), "in:6: a second `kind`; put a `---` line"),
        (format!("{POD}spec:\n\tx: 1\n"), "in:6: not valid YAML: this line is indented with a tab"),
        (format!("{POD}spec: {{{{ .Values.spec }}}}\n"), "in:5: this is an unrendered template"),
        (format!("{POD}---\nkind: Pod\n"), "in:6: Pod: has no apiVersion"),
        (format!("{POD}spec: &a [*a]\n"), "in:5: this alias contains itself"),
        ("hello".to_owned(), "in:1: not a Kubernetes object"),
        ("{\"kind\": \"Pod\",\n}".to_owned(), "in:2: not valid JSON: "),
        (format!("spec: {}{}", "[".repeat(200), "]".repeat(200)), "nested deeper than the limit"),
        (format!("a0: &a0 {}\n{bomb}", "x".repeat(100_000)), "aliases expand past the limit"),
    ] {
        let message = refusal(&text);
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn folders_are_read_in_order_and_their_other_files_skipped() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    };
    assert!(read(&[folder.path()]).unwrap_err().message.starts_with("holds no"));
    write("b.yml", &POD.replace("web", "b"));
    write("a/deep.YAML", &POD.replace("web", "a"));
    write(".git/c.yaml", POD);
    write("notes.txt", POD);
    write("values.yaml", "replicas: 3");
    let manifests = read(&[folder.path()]).unwrap();
    assert_eq!(manifests.iter().map(Manifest::name).collect::<Vec<_>>(), ["a", "b"]);
    assert!(read(&[folder.path().join("values.yaml")]).is_err());
}

#[test]
fn utf_16_is_read_and_other_encodings_are_refused() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, format!("\u{feff}{POD}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>())
        .unwrap();
    assert_eq!(read(&[file.path()]).unwrap()[0].name(), "web");
    fs::write(&file, [POD.as_bytes(), b"# caf\xe9"].concat()).unwrap();
    assert!(
        read(&[file.path()]).unwrap_err().to_string().ends_with(":5: not UTF-8 text; save the file as UTF-8")
    );
}

#[test]
fn a_file_past_the_limit_is_refused_unread() {
    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().set_len(MAX_FILE_BYTES + 1).unwrap();
    assert_eq!(read(&[file.path()]).unwrap_err().message, "larger than the limit of 1 GiB; split it");
}

#[test]
fn typed_files_get_advice() {
    #[derive(Debug, Deserialize, PartialEq)]
    #[serde(deny_unknown_fields)]
    struct Scenario {
        #[serde(default)]
        title: String,
        steps: Vec<Step>,
    }
    #[derive(Debug, Deserialize, PartialEq)]
    #[serde(rename_all = "camelCase")]
    enum Step {
        Settle,
        Scale(u32),
    }
    let read = |text| parse_typed::<Scenario>("in", text).map_err(|error| error.to_string());
    assert_eq!(
        read("---\ntitle:\nsteps:\n- settle:\n- scale: 2\n---\n").unwrap().steps,
        [Step::Settle, Step::Scale(2)]
    );
    for (text, expected) in [
        ("steps: []\ntitel: x", "in:2: titel: unknown field `titel`; write `title`"),
        ("steps: []\ntitle: 1", "in:2: title: expected a string, found integer `1`; put it in quotes"),
        (
            "steps:\n- scale: x",
            "in:2: steps[0].scale: expected a whole number, zero or more, found string \"x\"",
        ),
        ("steps: []\nsteps: []", "in:2: this key is given twice; keep one"),
        ("steps: []\n---\nsteps: []", "in:3: a second document starts here, but this file takes only one"),
        ("# nothing", "in: is empty"),
    ] {
        assert_eq!(read(text).unwrap_err(), expected);
    }
}
