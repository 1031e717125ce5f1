//! Bottlerocket: one TOML document, in which our settings replace the user's.

use itertools::Itertools;
use tenon_provider_api::Notice;
use toml::{Table, Value};

use super::Bootstrap;

/// The keys of `settings.kubernetes` that Karpenter lets through. Bottlerocket does not boot with
/// a key that it does not know, so a class that Karpenter launches needs the rest dropped here too.
const KNOWN_SETTINGS: &str = "\
    allowed-unsafe-sysctls api-server cloud-provider cluster-certificate cluster-dns-ip cluster-domain \
    cluster-name container-log-max-files container-log-max-size container-log-max-workers \
    container-log-monitor-interval cpu-cfs-quota-enforced cpu-manager-policy cpu-manager-policy-options \
    cpu-manager-reconcile-period credential-providers device-ownership-from-security-context event-burst \
    event-qps eviction-hard eviction-max-pod-grace-period eviction-soft eviction-soft-grace-period \
    hostname-override-source ids-per-pod image-gc-high-threshold-percent image-gc-low-threshold-percent \
    kube-api-burst kube-api-qps kube-reserved log-level max-pods memory-manager-policy node-labels \
    node-taints pod-pids-limit registry-burst registry-qps seccomp-default server-tls-bootstrap \
    shutdown-grace-period shutdown-grace-period-for-critical-pods single-process-oom-kill static-pods \
    system-reserved topology-manager-policy topology-manager-policy-options topology-manager-scope";

fn is_known(setting: &str) -> bool {
    KNOWN_SETTINGS.split(' ').any(|known| known == setting)
}

pub(super) fn dropped_settings(custom: &str) -> Option<Notice> {
    let document = parse(custom).ok()?;
    let kubernetes = document.get("settings")?.get("kubernetes")?.as_table()?;
    let dropped = kubernetes.keys().filter(|key| !is_known(key)).join(", ");
    let message = format!("nodes do not get these settings.kubernetes keys of spec.userData: {dropped}");
    (!dropped.is_empty()).then(|| Notice::new("UserDataSettingsDropped", message))
}

pub(super) fn render(bootstrap: &Bootstrap, image_name: &str) -> Result<String, String> {
    let mut document = parse(&bootstrap.custom)?;
    let settings = table(&mut document, "settings")?;
    let kubernetes = table(settings, "kubernetes")?;
    kubernetes.retain(|key, _| is_known(key));

    let (cluster, kubelet) = (bootstrap.cluster, &bootstrap.kubelet);
    let text = |text: Option<&String>| text.cloned().map(Value::from);
    let percent = |percent: Option<i32>| percent.map(|percent| Value::from(percent.to_string()));
    let map =
        |map: &std::collections::BTreeMap<String, String>| (!map.is_empty()).then(|| map.clone().into());
    let generated = [
        ("cluster-name", text(Some(&cluster.name))),
        ("api-server", text(Some(&cluster.endpoint))),
        ("cluster-certificate", text(cluster.ca_bundle.as_ref())),
        ("cluster-dns-ip", text(kubelet.cluster_dns.first())),
        ("max-pods", kubelet.max_pods.map(Value::from)),
        ("system-reserved", map(&kubelet.system_reserved)),
        ("kube-reserved", map(&kubelet.kube_reserved)),
        ("eviction-hard", map(&kubelet.eviction_hard)),
        ("eviction-soft", map(&kubelet.eviction_soft)),
        ("eviction-soft-grace-period", map(&kubelet.eviction_soft_grace_period)),
        ("eviction-max-pod-grace-period", kubelet.eviction_max_pod_grace_period.map(Value::from)),
        ("image-gc-high-threshold-percent", percent(kubelet.image_gc_high_threshold_percent)),
        ("image-gc-low-threshold-percent", percent(kubelet.image_gc_low_threshold_percent)),
        ("cpu-cfs-quota-enforced", kubelet.cpu_cfs_quota.map(Value::from)),
        ("node-taints", Some(taints(bootstrap).into())),
    ];
    kubernetes.extend(generated.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))));
    let labels = bootstrap.labels.iter().map(|(key, value)| (key.to_string(), value.as_str().into()));
    table(kubernetes, "node-labels")?.extend(labels);

    if bootstrap.stripes_local_disks {
        let mut bind = vec!["apiclient", "ephemeral-storage", "bind"];
        // Naming the directories works on every version. From 1.46 the image's own list is longer.
        if version(image_name).is_none_or(|version| version < (1, 46)) {
            bind.extend(["--dirs", "/var/lib/containerd", "/var/lib/kubelet", "/var/log/pods"]);
        }
        let command = Table::from_iter([
            ("commands".to_owned(), vec![vec!["apiclient", "ephemeral-storage", "init"], bind].into()),
            ("essential".to_owned(), true.into()),
            ("mode".to_owned(), "always".into()),
        ]);
        table(settings, "bootstrap-commands")?
            .insert("000-mount-instance-storage".to_owned(), command.into());
    }
    toml::to_string(&document).map_err(|error| format!("cannot be written as TOML: {error}"))
}

fn taints(bootstrap: &Bootstrap) -> Table {
    let by_key = bootstrap.taints.iter().sorted().chunk_by(|taint| taint.key.to_string());
    let effects = by_key.into_iter().map(|(key, taints)| {
        (key, taints.map(|taint| format!("{}:{}", taint.value, taint.effect.as_str())).collect_vec().into())
    });
    effects.collect()
}

/// The error names a line and does not quote it, since user data may hold secrets.
fn parse(text: &str) -> Result<Table, String> {
    text.parse().map_err(|error: toml::de::Error| {
        let before = text.get(..error.span().map_or(0, |span| span.start)).unwrap_or_default();
        format!("is not valid TOML, at line {}: {}", before.matches('\n').count() + 1, error.message())
    })
}

fn table<'a>(parent: &'a mut Table, key: &str) -> Result<&'a mut Table, String> {
    let value = parent.entry(key).or_insert_with(|| Table::new().into());
    value.as_table_mut().ok_or_else(|| format!("sets {key} to something that is not a table"))
}

/// From a name like `bottlerocket-aws-k8s-1.34-x86_64-v1.46.0-431fe75a`.
fn version(image_name: &str) -> Option<(u32, u32)> {
    image_name.split('-').find_map(|word| {
        let mut numbers = word.strip_prefix('v')?.split('.');
        Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
    })
}
