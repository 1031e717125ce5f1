//! Reads the kubelet's settings out of user data, as each image family's own bootstrap would.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::api::params::Params;

/// What user data tells a kubelet.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Settings {
    pub labels: BTreeMap<String, String>,
    pub taints: Vec<Taint>,
    pub max_pods: Option<u64>,
    pub pods_per_core: Option<u64>,
    pub kube_reserved: BTreeMap<String, String>,
    pub system_reserved: BTreeMap<String, String>,
    pub eviction_hard: BTreeMap<String, String>,
    /// Local disks hold the kubelet's storage.
    pub raid: bool,
    pub bottlerocket: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Taint {
    pub key: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub value: String,
    pub effect: String,
}

type Parsed = Result<(), String>;

impl Settings {
    /// An error is why a real node with this user data would never register.
    pub fn parse(user_data: &str) -> Result<Self, String> {
        let mut settings = Self::default();
        let text = user_data.trim_start();
        let starts =
            |header: &str| text.get(..header.len()).is_some_and(|start| start.eq_ignore_ascii_case(header));
        if text.is_empty() {
            return Err("it has no user data".into());
        } else if starts("MIME-Version:") || starts("Content-Type:") {
            let mail = mailparse::parse_mail(text.as_bytes()).map_err(|error| format!("MIME: {error}"))?;
            let (mut configs, mut scripts) = (Vec::new(), Vec::new());
            for part in mail.parts().filter(|part| part.subparts.is_empty()) {
                let body = part.get_body_raw().map_err(|error| format!("MIME: {error}"))?;
                let list = if part.ctype.mimetype == "application/node.eks.aws" {
                    &mut configs
                } else {
                    &mut scripts
                };
                list.push(String::from_utf8_lossy(&body).into_owned());
            }
            // With a NodeConfig, nodeadm starts the kubelet, and no script does.
            match configs.is_empty() {
                true => scripts.iter().try_for_each(|script| settings.read_script(script))?,
                false => settings.read_node_configs(&configs)?,
            }
        } else if starts("#!") || starts("<powershell>") {
            settings.read_script(text)?;
        } else if text.contains("node.eks.aws/") {
            settings.read_node_configs(&[text.into()])?;
        } else if text.lines().any(|line| line.trim_start().trim_start_matches('[').starts_with("settings")) {
            settings.read_bottlerocket(text)?;
        } else {
            settings.read_script(text)?;
        }
        settings.check()?;
        Ok(settings)
    }

    /// Later documents win, and flags win over all configuration.
    fn read_node_configs(&mut self, texts: &[String]) -> Parsed {
        let mut documents: Vec<Value> = Vec::new();
        for text in texts {
            documents.extend(crate::world::documents(text).map_err(|error| format!("NodeConfig: {error}"))?);
        }
        let specs = || documents.iter().map(|document| Params(document).at("spec"));
        for spec in specs() {
            let config = spec.at("kubelet").at("config");
            self.read_kubelet_config(config)?;
            if config.has("registerWithTaints") {
                self.taints = Vec::deserialize(config.at("registerWithTaints").0)
                    .map_err(|error| format!("taints: {error}"))?;
            }
            self.raid |= spec.at("instance").at("localStorage").text("strategy") == Some("RAID0");
        }
        specs().flat_map(|spec| spec.at("kubelet").texts("flags")).try_for_each(|flag| self.read_script(flag))
    }

    pub fn read_kubelet_config(&mut self, config: Params) -> Parsed {
        self.pods_per_core =
            config.parsed("podsPerCore").map_err(|error| error.message)?.or(self.pods_per_core);
        self.read_limits(config, ["maxPods", "kubeReserved", "systemReserved", "evictionHard"])
    }

    fn read_bottlerocket(&mut self, text: &str) -> Parsed {
        let document: Value = toml::from_str(text).map_err(|error| format!("TOML: {}", error.message()))?;
        let settings = Params(&document).at("settings");
        let kubernetes = settings.at("kubernetes");
        self.bottlerocket = true;
        self.raid = settings.at("bootstrap-commands").0.to_string().contains("ephemeral-storage");
        self.labels.extend(strings(kubernetes.at("node-labels")));
        let taints = kubernetes.at("node-taints");
        for (key, _) in taints.fields() {
            for rest in taints.texts(key) {
                self.taints.push(taint(&format!("{key}={rest}"))?);
            }
        }
        self.read_limits(kubernetes, ["max-pods", "kube-reserved", "system-reserved", "eviction-hard"])
    }

    fn read_limits(&mut self, config: Params, [max_pods, kube, system, eviction]: [&str; 4]) -> Parsed {
        self.max_pods = config.parsed(max_pods).map_err(|error| error.message)?.or(self.max_pods);
        self.kube_reserved.extend(strings(config.at(kube)));
        self.system_reserved.extend(strings(config.at(system)));
        self.eviction_hard.extend(strings(config.at(eviction)));
        Ok(())
    }

    /// Finds kubelet flags anywhere in a shell or PowerShell script. Nothing is run, so a value that needs
    /// a variable or a command is passed over.
    fn read_script(&mut self, script: &str) -> Parsed {
        let script = script.replace("\r\n", "\n").replace("\\\n", " ").replace("`\n", " ");
        script.lines().try_for_each(|line| self.read_words(line, 2))
    }

    /// A quoted word, such as the value of `--kubelet-extra-args`, is split again, up to `depth` times.
    fn read_words(&mut self, line: &str, depth: u8) -> Parsed {
        let mut words = shlex::Shlex::new(line).peekable();
        while let Some(word) = words.next() {
            let (flag, attached) =
                word.split_once('=').map_or((word.as_str(), None), |(flag, value)| (flag, Some(value)));
            // Either `NAME=--flag ...`, or flags that were quoted as one word.
            let nested = (attached.filter(|value| value.starts_with("--")))
                .or((word.contains(" --") || word.contains("=\"")).then_some(word.as_str()));
            match nested {
                Some(inner) if depth > 0 => self.read_words(inner, depth - 1)?,
                _ if flag.starts_with("--") => {
                    let value =
                        attached.map(String::from).or_else(|| words.next_if(|next| !next.starts_with('-')));
                    self.read_flag(flag, value.as_deref().unwrap_or_default())?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn read_flag(&mut self, flag: &str, value: &str) -> Parsed {
        let items = || value.split(',').filter(|item| !item.is_empty() && !item.contains(['$', '`']));
        let pairs = |separator| {
            items()
                .map(move |item| item.split_once(separator).unwrap_or((item, "")))
                .map(|(k, v)| (k.into(), v.into()))
        };
        match flag {
            "--node-labels" => self.labels.extend(pairs('=')),
            "--register-with-taints" => self.taints = items().map(taint).collect::<Result<_, _>>()?,
            "--max-pods" => self.max_pods = value.parse().ok().or(self.max_pods),
            "--pods-per-core" => self.pods_per_core = value.parse().ok().or(self.pods_per_core),
            "--kube-reserved" => self.kube_reserved.extend(pairs('=')),
            "--system-reserved" => self.system_reserved.extend(pairs('=')),
            "--eviction-hard" => self.eviction_hard.extend(pairs('<')),
            "--use-max-pods" if value == "false" => _ = self.max_pods.get_or_insert(110),
            "--local-disks" => self.raid = value == "raid0",
            _ => {}
        }
        Ok(())
    }

    /// What makes a real kubelet refuse to start.
    fn check(&self) -> Parsed {
        const OWN_LABELS: [&str; 11] = [
            "kubernetes.io/hostname",
            "kubernetes.io/arch",
            "kubernetes.io/os",
            "beta.kubernetes.io/arch",
            "beta.kubernetes.io/os",
            "beta.kubernetes.io/instance-type",
            "node.kubernetes.io/instance-type",
            "topology.kubernetes.io/zone",
            "topology.kubernetes.io/region",
            "failure-domain.beta.kubernetes.io/zone",
            "failure-domain.beta.kubernetes.io/region",
        ];
        for key in self.labels.keys().filter(|key| !OWN_LABELS.contains(&key.as_str())) {
            let domain = format!(".{}", key.split_once('/').map_or("", |(domain, _)| domain));
            let is_under = |parents: [&str; 2]| parents.iter().any(|parent| domain.ends_with(parent));
            if is_under([".kubernetes.io", ".k8s.io"])
                && !is_under([".kubelet.kubernetes.io", ".node.kubernetes.io"])
            {
                return Err(format!("a kubelet may not set the label {key}"));
            }
        }
        let mut amounts = self.kube_reserved.values().chain(self.system_reserved.values());
        match amounts.find(|amount| super::quantity::parse(amount).is_none()) {
            Some(amount) => Err(format!("the reservation `{amount}` is not a quantity")),
            None => Ok(()),
        }
    }
}

fn strings(map: Params<'_>) -> impl Iterator<Item = (String, String)> {
    map.fields()
        .map(|(key, value)| (key.into(), value.0.as_str().map_or_else(|| value.0.to_string(), String::from)))
}

/// From `key=value:effect` or `key:effect`.
fn taint(text: &str) -> Result<Taint, String> {
    let (name, effect) = text.rsplit_once(':').ok_or_else(|| format!("the taint `{text}` has no effect"))?;
    let (key, value) = name.split_once('=').unwrap_or((name, ""));
    Ok(Taint { key: key.into(), value: value.into(), effect: effect.into() })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The same kubelet, in each family's words.
    const FAMILIES: [&str; 6] = [
        "MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=\"//\"\n\n--//\nContent-Type: application/node.eks.aws\n\n\
         apiVersion: node.eks.aws/v1alpha1\nkind: NodeConfig\nspec: {kubelet: {config: {maxPods: 5, kubeReserved: {cpu: 100m}}, flags: ['--node-labels=a=b']}}\n\
         --//\nContent-Type: text/x-shellscript\n\necho --max-pods=7\n--//\nContent-Type: application/node.eks.aws\n\n\
         spec:\n  kubelet:\n    config:\n      maxPods: 20\n      evictionHard: {memory.available: 5%}\n      registerWithTaints: [{key: t, effect: NoExecute}]\n    \
         flags: ['--node-labels=\"c=d\"']\n--//--\n",
        "#!/bin/bash -xe\n# --max-pods=3\necho it's unbalanced\n/etc/eks/bootstrap.sh 'c' --apiserver-endpoint 'e' \\\n--use-max-pods false \\\n\
         --kubelet-extra-args '--node-labels=\"a=b,c=d\" --register-with-taints=\"t:NoExecute\" --max-pods=20 --kube-reserved=\"cpu=100m\" --eviction-hard=\"memory.available<5%\"'",
        "#!/bin/sh\r\nKUBELET_ARGS=\"--node-labels a=b,c=d,z=$ZONE --max-pods 20\"\r\n/etc/eks/bootstrap.sh c --kubelet-extra-args='--register-with-taints=t=:NoExecute'\r\n\
         kubelet --kube-reserved cpu=100m '--eviction-hard=memory.available<5%' --max-pods=$PODS",
        "<powershell>\n[string]$File = \"$env:ProgramFiles\\Amazon\\EKS\\Start-EKSBootstrap.ps1\"\n& $File -EKSClusterName 'c' \
         -KubeletExtraArgs '--node-labels=\"a=b,c=d\" --register-with-taints=\"t:NoExecute\" --max-pods=20 --kube-reserved=\"cpu=100m\" --eviction-hard=\"memory.available<5%\"'\n</powershell>",
        "[settings.kubernetes]\nmax-pods = 20\nnode-labels = {a = 'b', c = 'd'}\nnode-taints = {t = [':NoExecute']}\n\
         kube-reserved.cpu = '100m'\neviction-hard = {'memory.available' = '5%'}",
        "apiVersion: node.eks.aws/v1alpha1\nkind: NodeConfig\nspec: {kubelet: {flags: ['--node-labels=a=b,c=d', '--register-with-taints=t:NoExecute', \
         '--max-pods=20', '--kube-reserved=cpu=100m', '--eviction-hard=memory.available<5%']}}",
    ];

    #[test]
    fn every_family_gives_the_same_settings() {
        let map =
            |pairs: &[(&str, &str)]| pairs.iter().map(|&(key, value)| (key.into(), value.into())).collect();
        let expected = Settings {
            labels: map(&[("a", "b"), ("c", "d")]),
            taints: vec![taint("t:NoExecute").unwrap()],
            max_pods: Some(20),
            kube_reserved: map(&[("cpu", "100m")]),
            eviction_hard: map(&[("memory.available", "5%")]),
            ..Settings::default()
        };
        for user_data in FAMILIES {
            assert_eq!(
                Settings { bottlerocket: false, ..Settings::parse(user_data).unwrap() },
                expected,
                "{user_data}"
            );
        }
    }

    #[test]
    fn what_stops_a_real_kubelet_stops_this_one() {
        for (user_data, cause) in [
            ("", "no user data"),
            ("[settings.kubernetes\n", "TOML"),
            ("apiVersion: node.eks.aws/v1alpha1\nspec: [", "NodeConfig"),
            ("kubelet --node-labels=node-role.kubernetes.io/worker=", "may not set"),
            ("kubelet --kube-reserved=memory=1GB", "not a quantity"),
        ] {
            assert!(Settings::parse(user_data).unwrap_err().contains(cause), "{user_data}");
        }
    }
}
