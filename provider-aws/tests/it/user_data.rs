use std::process::Command;

use serde_json::{Value, json};
use tenon_provider_api::{CloudProvider, ClusterFacts, Taint, TaintEffect, labels};

use crate::rig::{Rig, assert_mentions, class, facts, m5_large, ready, tool, yaml};

const AL2: &str = "{amiFamily: AL2, amiSelectorTerms: [{name: 'amazon-eks-node-al2023-x86_64-standard-*'}]}";
const BOTTLEROCKET: &str = "amiSelectorTerms: [{alias: bottlerocket@latest}]";
const WINDOWS: &str = "amiSelectorTerms: [{alias: windows2022@latest}]";
const LABELS: &str = "karpenter.sh/capacity-type=on-demand,karpenter.sh/do-not-sync-taints=true,\
                      karpenter.sh/nodepool=general,team=on";

/// The user data of an m5.large from the class `family`, with `fields` merged in.
async fn render(rig: &Rig, family: &str, fields: Value) -> String {
    let mut class = class(family);
    json_patch::merge(&mut class.spec, &fields);
    let class = ready(rig.resolve(&class).await);
    let mut request = m5_large(&class);
    request.labels.extend(labels::from_pairs([("team", "on"), ("node-role.kubernetes.io/worker", "")]));
    request.taints.push(Taint { key: "gpu".into(), value: "1e3".into(), effect: TaintEffect::NoSchedule });
    rig.record(&rig.launch_one(&class, &request).await).user_data.to_string()
}

/// Each part's type and body.
fn parts(text: &str) -> Vec<(String, String)> {
    let archive = mailparse::parse_mail(text.as_bytes()).unwrap();
    let body = |part: &mailparse::ParsedMail| String::from_utf8(part.get_body_raw().unwrap()).unwrap();
    archive
        .subparts
        .iter()
        .map(|part| (part.ctype.mimetype.clone(), body(part).trim_end().to_owned()))
        .collect()
}

#[tokio::test(start_paused = true)]
async fn al2023_ends_with_a_complete_node_config() {
    let rig = Rig::new("{}");
    let kubelet = json!({"podPidsLimit": 100, "resolvConf": "", "evictionHard": {"memory.available": "5%"}});
    let text = render(&rig, "instanceStorePolicy: RAID0", json!({"kubelet": kubelet})).await;
    let [(content_type, config)] = &parts(&text)[..] else { panic!("{text}") };
    assert_eq!(content_type, "application/node.eks.aws");
    let wanted = format!(
        r#"{{cluster: {{name: tenon, apiServerEndpoint: 'https://cluster.eks.fake-aws.test',
          certificateAuthority: Y2VydGlmaWNhdGU=, cidr: 10.100.0.0/16}},
            instance: {{localStorage: {{strategy: RAID0}}}},
            kubelet: {{flags: ['--node-labels="{LABELS}"'], config: {{
              maxPods: 29, clusterDNS: [10.100.0.10], podPidsLimit: 100, resolvConf: '',
                evictionHard: {{memory.available: 5%}},
              registerWithTaints: [{{key: karpenter.sh/unregistered, effect: NoExecute}},
                {{key: gpu, value: '1e3', effect: NoSchedule}}]}}}}}}"#
    );
    assert_eq!(yaml(config)["spec"], yaml(&wanted));
}

#[tokio::test(start_paused = true)]
async fn a_users_text_becomes_the_right_parts_however_it_was_saved() {
    let rig = Rig::new("{}");
    let (shell, config) = ("text/x-shellscript", "application/node.eks.aws");
    let archive = "MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=\"B\"\n\n\
                   --B\nContent-Type: text/cloud-boothook\n\necho one\n\
                   --B\nContent-Type: text/x-shellscript\n\necho two\n";
    let both = vec![("text/cloud-boothook", "echo one"), (shell, "echo two")];
    for (text, wanted) in [
        ("#!/bin/bash\necho key: välue\n".to_owned(), vec![(shell, "#!/bin/bash\necho key: välue")]),
        ("echo hello\n".to_owned(), vec![(shell, "echo hello")]),
        ("cat <<E\n--//\n--//--\nE\n".to_owned(), vec![(shell, "cat <<E\n--//\n--//--\nE")]),
        ("kind: NodeConfig\nspec: {}\n".to_owned(), vec![(config, "kind: NodeConfig\nspec: {}")]),
        ("#cloud-config\nruncmd: []\n".to_owned(), vec![("text/cloud-config", "#cloud-config\nruncmd: []")]),
        (format!("{archive}--B--\n"), both.clone()),
        (format!("\n{archive}--B\n"), both.clone()),
        (archive.to_owned(), both),
    ] {
        let clean = render(&rig, "{}", json!({"userData": text})).await;
        let mut parts = parts(&clean);
        assert_eq!(parts.pop().unwrap().0, config);
        assert_eq!(json!(parts), json!(wanted), "{text}");
        assert_eq!(
            render(&rig, "{}", json!({"userData": format!("\u{feff}{}", text.replace('\n', "\r\n"))})).await,
            clean
        );
    }
}

#[tokio::test(start_paused = true)]
async fn al2_passes_its_arguments_through_a_real_shell_unchanged() {
    let bash = tool("bash");
    let endpoint = "https://host/it's$(date)`date`";
    let rig = Rig::with(crate::rig::world("{}"), Default::default(), |options| {
        options.cluster_endpoint = Some(endpoint.into())
    });
    let kubelet =
        json!({"evictionHard": {"memory.available": "5%"}, "cpuCFSQuota": false, "clusterDNS": ["fd00::a"]});
    let text = render(
        &rig,
        AL2,
        json!({"userData": "echo first", "kubelet": kubelet, "instanceStorePolicy": "RAID0"}),
    )
    .await;
    let parts = parts(&text);
    assert_eq!(parts[0].1, "echo first");

    let (_, arguments) = parts[1].1.split_once("/etc/eks/bootstrap.sh").unwrap();
    let printed =
        Command::new(bash).args(["-c", &format!("printf '%s\\n'{arguments}")]).output().unwrap().stdout;
    let flags = format!(
        "--node-labels=\"{LABELS}\" \
         --register-with-taints=\"karpenter.sh/unregistered:NoExecute,gpu=1e3:NoSchedule\" \
         --eviction-hard=\"memory.available<5%\" --max-pods=29 --cpu-cfs-quota=false"
    );
    let wanted = format!(
        "tenon|--apiserver-endpoint|{endpoint}|--b64-cluster-ca|Y2VydGlmaWNhdGU=|\
         --ip-family|ipv6|--dns-cluster-ip|fd00::a|\
         --use-max-pods|false|--kubelet-extra-args|{flags}|--local-disks|raid0|"
    );
    assert_eq!(String::from_utf8(printed).unwrap().replace('\n', "|"), wanted);
}

#[tokio::test(start_paused = true)]
async fn bottlerocket_merges_into_the_users_document() {
    let rig = Rig::new("{}");
    let custom = "[settings.kubernetes]\ncluster-name = 'other'\nkube-api-qps = 30\nno-such-key = 1\n\
                  [settings.kubernetes.node-labels]\nmine = 'kept'\nteam = 'replaced'\n\
                  [settings.kubernetes.node-taints]\nold = ['x:NoSchedule']\n\
                  [settings]\nmotd = \"a \\\"quoted\\\" \\u001b line\"\n";
    let fields = json!({"userData": custom, "instanceStorePolicy": "RAID0",
        "kubelet": {"imageGCHighThresholdPercent": 80}});
    let text = render(&rig, BOTTLEROCKET, fields).await;
    assert!(text.contains("\\u001B"), "Bottlerocket reads TOML 1.0, which has no \\e: {text}");
    let settings = json!(text.parse::<toml::Table>().unwrap()["settings"]);
    assert_eq!(settings["motd"], "a \"quoted\" \u{1b} line");
    let wanted = "{cluster-name: tenon, api-server: 'https://cluster.eks.fake-aws.test',
        cluster-certificate: Y2VydGlmaWNhdGU=,
        cluster-dns-ip: 10.100.0.10, max-pods: 29, kube-api-qps: 30, image-gc-high-threshold-percent: '80',
        node-taints: {gpu: ['1e3:NoSchedule'], karpenter.sh/unregistered: [':NoExecute']},
        node-labels: {mine: kept, team: 'on', karpenter.sh/nodepool: general,
          karpenter.sh/capacity-type: on-demand,
                      karpenter.sh/do-not-sync-taints: 'true'}}";
    assert_eq!(settings["kubernetes"], yaml(wanted));
    assert_eq!(
        settings["bootstrap-commands"]["000-mount-instance-storage"]["commands"][1],
        json!(["apiclient", "ephemeral-storage", "bind"])
    );

    let old = render(
        &rig,
        "{amiSelectorTerms: [{alias: bottlerocket@v1.45.0}], instanceStorePolicy: RAID0}",
        json!({}),
    )
    .await;
    assert_mentions(&old, &["--dirs"]);
    let mut class = class(BOTTLEROCKET);
    json_patch::merge(&mut class.spec, &json!({"userData": custom, "kubelet": {"podsPerCore": 2}}));
    let notices =
        rig.resolve(&class).await.notices.into_iter().map(|notice| notice.message).collect::<String>();
    assert_mentions(&notices, &["no-such-key", "podsPerCore"]);
}

#[tokio::test(start_paused = true)]
async fn windows_gets_one_block_and_custom_gets_its_text_untouched() {
    let rig = Rig::with(crate::rig::world("{}"), Default::default(), |options| {
        options.cluster_endpoint = Some("https://host/a'b’c".into())
    });
    let text = render(&rig, WINDOWS, json!({"userData": "Write-Host hello\n"})).await;
    assert!(
        text.starts_with("<powershell>\nWrite-Host hello\n& \"")
            && text.ends_with("-DNSClusterIP '10.100.0.10'\n</powershell>")
    );
    assert_mentions(
        &text,
        &["-EKSClusterName 'tenon' -APIServerEndpoint 'https://host/a''b’’c'", "--max-pods=110"],
    );
    assert_eq!(
        render(&rig, WINDOWS, json!({"userData": "<powershell>Write-Host hello</powershell>"})).await,
        text
    );

    let custom = "\u{feff}anything\r\n--//\r\n";
    assert_eq!(render(&rig, "amiFamily: Custom", json!({"userData": custom})).await, custom);
}

#[tokio::test(start_paused = true)]
async fn user_data_that_cannot_be_merged_is_refused_without_being_quoted() {
    let rig = Rig::new("{}");
    for (family, text, mention) in [
        (BOTTLEROCKET, "[settings]\npassword = hunter2 hunter2", "line 2"),
        (BOTTLEROCKET, "settings = 'hunter2'", "not a table"),
        (WINDOWS, "hunter2</PowerShell>", "</powershell>"),
        ("{}", "kind: NodeConfig\nspec: [hunter2", "not valid YAML"),
        ("{}", "Content-Type: multipart/mixed\n\nhunter2", "no boundary"),
        ("{}", "Content-Type: multipart/mixed; boundary=A\n\n--B\nhunter2", "--A"),
    ] {
        let mut patch = yaml(family);
        patch["userData"] = json!(text);
        let (_, problem) = rig.problem(&patch.to_string()).await;
        assert_eq!(problem.reason, "InvalidUserData");
        assert!(
            problem.message.contains(mention) && !problem.message.contains("hunter2"),
            "{}",
            problem.message
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_label_cannot_smuggle_in_a_flag() {
    let rig = Rig::new("{}");
    let class = rig.ready(AL2).await;
    for value in ["a\" --max-pods=1 \"", "$(reboot)", "a,b=c", "a\nb"] {
        let mut request = m5_large(&class);
        request.labels.insert("team".into(), value.into());
        assert_eq!(rig.provider.prepare(&class, &request).await.unwrap_err().reason, "InvalidNodeSettings");
    }
}

#[tokio::test(start_paused = true)]
async fn an_ipv6_cluster_gets_ipv6_interfaces() {
    let rig = Rig::new("cluster: {serviceCidr: 'fd00::/108'}");
    let facts = ClusterFacts { dns_address: Some("fd00::a".into()), ..facts() };
    let class = ready(rig.provider.resolve(&class("ipPrefixCount: 1"), &facts).await.unwrap());
    let instance = rig.launch_one(&class, &m5_large(&class)).await;
    let interface = &rig.template_of(&instance)["NetworkInterface"][0];
    assert_eq!(
        [&interface["PrimaryIpv6"], &interface["Ipv6AddressCount"], &interface["Ipv6PrefixCount"]],
        ["true", "1", "1"]
    );
    assert_mentions(&rig.record(&instance).user_data, &["fd00::/108", "fd00::a"]);
}
