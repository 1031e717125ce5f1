//! `spec.kubelet`: the fields that every family understands, and any other for AL2023.

use std::collections::BTreeMap;

use jiff::SignedDuration;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use tenon_provider_api::resources::{self, EPHEMERAL_STORAGE, MEMORY};
use tenon_provider_api::{Notice, Resources};

use super::Family;
use super::spec::is_empty;

type Settings = BTreeMap<String, String>;
type Test = fn(&str) -> bool;

/// Kubelet settings. AL2023 also takes any other field of a KubeletConfiguration.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Kubelet {
    /// The default is the address of the Service kube-system/kube-dns.
    #[serde(rename = "clusterDNS")]
    pub cluster_dns: Vec<String>,
    /// The default is what the instance type's network interfaces can address.
    pub max_pods: Option<i32>,
    /// Lowers the number of pods to this many for each vCPU.
    pub pods_per_core: Option<i32>,
    /// Kept from pods, for the operating system.
    pub system_reserved: Settings,
    /// Kept from pods, for the kubelet and the container runtime.
    pub kube_reserved: Settings,
    /// By signal, the amount or percentage below which pods are evicted at once.
    pub eviction_hard: Settings,
    /// By signal, the amount or percentage below which pods are evicted after a grace period.
    pub eviction_soft: Settings,
    /// By signal, how long a soft threshold must be crossed.
    pub eviction_soft_grace_period: Settings,
    /// The most seconds that a pod gets to stop after a soft threshold.
    pub eviction_max_pod_grace_period: Option<i32>,
    /// The disk usage at which unused images are deleted.
    #[serde(rename = "imageGCHighThresholdPercent")]
    pub image_gc_high_threshold_percent: Option<i32>,
    /// The disk usage at which deleting images stops.
    #[serde(rename = "imageGCLowThresholdPercent")]
    pub image_gc_low_threshold_percent: Option<i32>,
    /// Whether CPU limits are enforced.
    #[serde(rename = "cpuCFSQuota")]
    pub cpu_cfs_quota: Option<bool>,
    #[serde(flatten)]
    #[schemars(skip)]
    pub other: BTreeMap<String, Value>,
}

/// An eviction threshold.
#[derive(Clone, Copy, Debug)]
pub enum Threshold {
    Bytes(i64),
    Percent(f64),
}

impl Threshold {
    fn parse(text: &str) -> Option<Self> {
        match text.strip_suffix('%') {
            // The kubelet reads 100% as "never evict".
            Some(percent) => match percent.parse().ok()? {
                100.0 => Some(Self::Bytes(0)),
                percent => (0.0..100.0).contains(&percent).then_some(Self::Percent(percent)),
            },
            None => resources::parse_amount(MEMORY, text).ok().filter(|bytes| *bytes >= 0).map(Self::Bytes),
        }
    }

    pub fn of(self, capacity: i64) -> i64 {
        match self {
            Self::Bytes(bytes) => bytes,
            Self::Percent(percent) => (capacity as f64 / 100.0 * percent).ceil() as i64,
        }
    }
}

impl Kubelet {
    /// The fields that are set, as a KubeletConfiguration spells them.
    pub fn fields(&self) -> Map<String, Value> {
        let Value::Object(mut fields) = json!(self) else { return Map::new() };
        fields.retain(|_, value| value.is_string() || !is_empty(value));
        fields
    }

    /// The hard eviction threshold of memory or of ephemeral storage.
    pub fn threshold(&self, resource: &str) -> Option<Threshold> {
        let signal = if resource == EPHEMERAL_STORAGE { "nodefs.available" } else { "memory.available" };
        Threshold::parse(self.eviction_hard.get(signal)?)
    }

    /// The CPU count of `reservedSystemCPUs`, which takes the place of both reservations of CPU.
    pub fn reserved_cpus(&self) -> Option<i64> {
        let count = |range: &str| {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            Some(i64::from(last.trim().parse::<u16>().ok()?.checked_sub(first.trim().parse().ok()?)?) + 1)
        };
        self.other.get("reservedSystemCPUs")?.as_str()?.split(',').map(count).sum()
    }

    /// Refuses what a node could not start with, and returns notes on what it will not apply.
    pub fn validate(&self, family: Family) -> Result<Vec<Notice>, Notice> {
        if let Some(problem) = self.problem() {
            return Err(Notice::new("InvalidKubeletConfiguration", format!("spec.kubelet.{problem}")));
        }
        let name = family.name();
        let unsupported = |message| Notice::new("UnsupportedKubeletConfiguration", message);
        let takes_any_field = matches!(family, Family::Al2023 | Family::Custom);
        if let Some(field) = self.other.keys().next().filter(|_| !takes_any_field) {
            let advice = "set it in spec.userData, or use AL2023";
            return Err(unsupported(format!("spec.kubelet.{field} cannot be applied on {name}; {advice}")));
        }
        let mut notices = Vec::new();
        if family == Family::Bottlerocket && self.pods_per_core.is_some() {
            notices
                .push(unsupported(format!("spec.kubelet.podsPerCore has no effect on {name}; set maxPods")));
        }
        if self.cluster_dns.len() > 1 && !takes_any_field {
            notices
                .push(unsupported(format!("{name} uses only the first address of spec.kubelet.clusterDNS")));
        }
        for field in self.unknown_fields() {
            let message =
                format!("spec.kubelet.{field} is passed to the kubelet, but is no field that Tenon knows");
            notices.push(Notice::new("UnknownKubeletField", message));
        }
        Ok(notices)
    }

    fn problem(&self) -> Option<String> {
        let is_amount =
            |text: &str| Resources::parse([("pid", text)]).is_ok_and(|amount| amount.get("pid") >= 0);
        let is_threshold = |text: &str| Threshold::parse(text).is_some();
        let is_duration = |text: &str| text == "0" || text.parse::<SignedDuration>().is_ok();
        let maps: [(_, _, Test, _); 5] = [
            ("systemReserved", &self.system_reserved, is_amount, "a quantity, such as 100Mi"),
            ("kubeReserved", &self.kube_reserved, is_amount, "a quantity, such as 100Mi"),
            ("evictionHard", &self.eviction_hard, is_threshold, "a quantity or a percentage"),
            ("evictionSoft", &self.eviction_soft, is_threshold, "a quantity or a percentage"),
            (
                "evictionSoftGracePeriod",
                &self.eviction_soft_grace_period,
                is_duration,
                "a duration, such as 1m30s",
            ),
        ];
        for (field, settings, is_valid, wanted) in maps {
            if let Some((key, text)) = settings.iter().find(|(_, text)| !is_valid(text)) {
                return Some(format!("{field}: {key} is {text:?}; write {wanted}"));
            }
        }
        if let Some(text) = self.cluster_dns.iter().find(|text| text.parse::<std::net::IpAddr>().is_err()) {
            return Some(format!("clusterDNS: {text:?} is not an IP address"));
        }
        if self.other.contains_key("registerWithTaints") {
            return Some(
                "registerWithTaints is the controller's to set; put taints in the NodePool".to_owned(),
            );
        }
        self.unknown_fields().find_map(|field| {
            let is_near =
                |known: &&str| strsim::levenshtein(&known.to_lowercase(), &field.to_lowercase()) <= 2;
            Some(format!(
                "{field} is not a kubelet setting; did you mean {}?",
                FIELDS.split(' ').find(is_near)?
            ))
        })
    }

    fn unknown_fields(&self) -> impl Iterator<Item = &String> {
        self.other.keys().filter(|field| !FIELDS.split(' ').any(|known| known == *field))
    }
}

/// The fields of `kubelet.config.k8s.io/v1beta1`. Newer kubelets may have more.
const FIELDS: &str = "\
    address allowedUnsafeSysctls authentication authorization cgroupDriver cgroupRoot cgroupsPerQOS \
    clusterDNS clusterDomain configMapAndSecretChangeDetectionStrategy containerLogMaxFiles \
    containerLogMaxSize containerLogMaxWorkers containerLogMonitorInterval containerRuntimeEndpoint \
    contentType cpuCFSQuota cpuCFSQuotaPeriod cpuManagerPolicy cpuManagerPolicyOptions \
    cpuManagerReconcilePeriod crashLoopBackOff defaultPodSysctls enableContentionProfiling \
    enableControllerAttachDetach enableDebugFlagsHandler enableDebuggingHandlers enableProfilingHandler \
    enableServer enableSystemLogHandler enableSystemLogQuery enforceNodeAllocatable eventBurst \
    eventRecordQPS evictionHard evictionMaxPodGracePeriod evictionMinimumReclaim \
    evictionPressureTransitionPeriod evictionSoft evictionSoftGracePeriod failCgroupV1 failSwapOn \
    featureGates fileCheckFrequency hairpinMode healthzBindAddress healthzPort httpCheckFrequency \
    imageGCHighThresholdPercent imageGCLowThresholdPercent imageMaximumGCAge imageMinimumGCAge \
    imagePullCredentialsVerificationPolicy imageServiceEndpoint iptablesDropBit iptablesMasqueradeBit \
    kernelMemcgNotification kubeAPIBurst kubeAPIQPS kubeReserved kubeReservedCgroup kubeletCgroups \
    localStorageCapacityIsolation logging makeIPTablesUtilChains maxOpenFiles maxParallelImagePulls \
    maxPods memoryManagerPolicy memoryReservationPolicy memorySwap memoryThrottlingFactor \
    mergeDefaultEvictionSettings nodeLeaseDurationSeconds nodeStatusMaxImages nodeStatusReportFrequency \
    nodeStatusUpdateFrequency oomScoreAdj podCIDR podLogsDir podPidsLimit podsPerCore port \
    preloadedImagesVerificationAllowlist protectKernelDefaults providerID qosReserved readOnlyPort \
    registerNode registerWithTaints registryBurst registryPullQPS reservedMemory reservedSystemCPUs \
    resolvConf rotateCertificates runOnce runtimeRequestTimeout seccompDefault serializeImagePulls \
    serverTLSBootstrap showHiddenMetricsForVersion shutdownGracePeriod shutdownGracePeriodByPodPriority \
    shutdownGracePeriodCriticalPods singleProcessOOMKill staticPodPath staticPodURL staticPodURLHeader \
    streamingConnectionIdleTimeout syncFrequency systemCgroups systemReserved systemReservedCgroup \
    tlsCertFile tlsCipherSuites tlsCurvePreferences tlsMinVersion tlsPrivateKeyFile topologyManagerPolicy \
    topologyManagerPolicyOptions topologyManagerScope tracing userNamespaces volumePluginDir \
    volumeStatsAggPeriod";
