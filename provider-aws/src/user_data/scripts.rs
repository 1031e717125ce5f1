//! AL2 and Windows: the user's text, then a call to the image's bootstrap script.

use itertools::Itertools;

use super::Bootstrap;
use super::mime::{self, Part};

pub(super) fn al2(bootstrap: &Bootstrap) -> Result<String, String> {
    let quote = |text: &str| format!("'{}'", text.replace('\'', r"'\''"));
    let cluster = bootstrap.cluster;
    let dns = bootstrap.kubelet.cluster_dns.first();
    let arguments = [
        Some(format!("{} --apiserver-endpoint {}", quote(&cluster.name), quote(&cluster.endpoint))),
        cluster.ca_bundle.as_ref().map(|bundle| format!("--b64-cluster-ca {}", quote(bundle))),
        dns.filter(|address| address.contains(':')).map(|_| "--ip-family ipv6".to_owned()),
        dns.map(|address| format!("--dns-cluster-ip {}", quote(address))),
        Some("--use-max-pods false".to_owned()),
        Some(format!("--kubelet-extra-args {}", quote(&kubelet_flags(bootstrap)))),
        bootstrap.stripes_local_disks.then(|| "--local-disks raid0".to_owned()),
    ];
    let script = format!(
        "#!/bin/bash -xe\nexec > >(tee /var/log/user-data.log) 2>&1\n/etc/eks/bootstrap.sh {}\n",
        arguments.iter().flatten().join(" \\\n")
    );
    let mut parts = mime::parts(&bootstrap.custom, |_| Ok(mime::SHELL))?;
    parts.push(Part::new(mime::SHELL, &script));
    Ok(mime::archive(&parts))
}

pub(super) fn windows(bootstrap: &Bootstrap) -> Result<String, String> {
    let enclosed = || bootstrap.custom.trim().strip_prefix("<powershell>")?.strip_suffix("</powershell>");
    let custom = enclosed().unwrap_or(&bootstrap.custom).trim_end();
    if custom.to_lowercase().contains("</powershell>") {
        return Err("holds </powershell>, which would end the script before the node joins".to_owned());
    }
    let cluster = bootstrap.cluster;
    let flags = kubelet_flags(bootstrap);
    let arguments = [
        ("EKSClusterName", Some(&cluster.name)),
        ("APIServerEndpoint", Some(&cluster.endpoint)),
        ("Base64ClusterCA", cluster.ca_bundle.as_ref()),
        ("KubeletExtraArgs", Some(&flags)),
        ("DNSClusterIP", bootstrap.kubelet.cluster_dns.first()),
    ];
    let mut arguments = arguments
        .into_iter()
        .filter_map(|(name, value)| Some(format!("-{name} {}", powershell_quote(value?))));
    let call =
        format!("& \"$env:ProgramFiles\\Amazon\\EKS\\Start-EKSBootstrap.ps1\" {}", arguments.join(" "));
    Ok(["<powershell>", custom, &call, "</powershell>"].iter().filter(|line| !line.is_empty()).join("\n"))
}

/// PowerShell also ends a quoted text at a typographic quote. Doubling escapes each kind.
fn powershell_quote(text: &str) -> String {
    let copies = |c| if matches!(c, '\'' | '\u{2018}'..='\u{201b}') { 2 } else { 1 };
    format!("'{}'", text.chars().flat_map(|c| std::iter::repeat_n(c, copies(c))).collect::<String>())
}

fn kubelet_flags(bootstrap: &Bootstrap) -> String {
    let kubelet = &bootstrap.kubelet;
    let mut flags = vec![bootstrap.labels_flag()];
    if !bootstrap.taints.is_empty() {
        flags.push(format!("--register-with-taints=\"{}\"", bootstrap.taints.iter().join(",")));
    }
    let maps = [
        ("system-reserved", &kubelet.system_reserved, '='),
        ("kube-reserved", &kubelet.kube_reserved, '='),
        ("eviction-hard", &kubelet.eviction_hard, '<'),
        ("eviction-soft", &kubelet.eviction_soft, '<'),
        ("eviction-soft-grace-period", &kubelet.eviction_soft_grace_period, '='),
    ];
    for (flag, settings, separator) in maps.into_iter().filter(|(_, settings, _)| !settings.is_empty()) {
        let settings = settings.iter().map(|(key, value)| format!("{key}{separator}{value}")).join(",");
        flags.push(format!("--{flag}=\"{settings}\""));
    }
    let numbers = [
        ("max-pods", kubelet.max_pods),
        ("pods-per-core", kubelet.pods_per_core),
        ("eviction-max-pod-grace-period", kubelet.eviction_max_pod_grace_period),
        ("image-gc-high-threshold", kubelet.image_gc_high_threshold_percent),
        ("image-gc-low-threshold", kubelet.image_gc_low_threshold_percent),
    ];
    flags.extend(numbers.into_iter().filter_map(|(flag, number)| Some(format!("--{flag}={}", number?))));
    flags.extend(kubelet.cpu_cfs_quota.map(|enforced| format!("--cpu-cfs-quota={enforced}")));
    flags.join(" ")
}
