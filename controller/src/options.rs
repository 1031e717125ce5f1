//! The controller's settings, under Karpenter's names. Each flag has a variable, and the flag wins.

use std::net::IpAddr;
use std::str::FromStr;
use std::time::Duration;

use clap::builder::BoolishValueParser;
use clap::{Arg, ArgAction, Args, Command, FromArgMatches, ValueEnum};

use k8s_openapi::api::core::v1::{PodSpec, PodTemplateSpec, TopologySpreadConstraint};
use serde::Deserialize;
use tenon_planner::{Spread, k8s};

use crate::api::parse_go_duration;

#[derive(Args, Clone, Debug)]
#[group(id = "core")]
#[command(next_help_heading = "Controller", mut_args = go_style_switch)]
pub struct Options {
    /// The address that the health and metrics ports listen on [default: every interface]
    #[arg(long, env)]
    pub bind_address: Option<IpAddr>,
    /// The port of /healthz and /readyz
    #[arg(long, env, default_value_t = 8081)]
    pub health_probe_port: u16,
    /// The port of /metrics
    #[arg(long, env, default_value_t = 8080)]
    pub metrics_port: u16,

    /// The longest wait for one more pending pod before nodes are planned
    #[arg(long, env, default_value = "1s", value_parser = parse_go_duration)]
    pub batch_idle_duration: Duration,
    /// The longest that pending pods are gathered before nodes are planned
    #[arg(long, env, default_value = "10s", value_parser = parse_go_duration)]
    pub batch_max_duration: Duration,
    /// Whether pods' preferred affinities and soft spreads shape plans
    #[arg(long, env, value_enum, default_value = "Respect")]
    pub preference_policy: PreferencePolicy,
    /// Whether a pool's minValues is relaxed when it cannot be met
    #[arg(long, env, value_enum, default_value = "Strict")]
    pub min_values_policy: MinValuesPolicy,
    /// Bind pods to the nodes that were planned for them; turn off if kube-scheduler has filters of your own
    #[arg(long, env, default_value_t = true)]
    pub bind_pods: bool,
    /// Must be true: pods with resource claims get a reason and no node
    #[arg(long, env, default_value_t = true)]
    pub ignore_dra_requests: bool,
    /// The scheduler's default spread constraints, as YAML or JSON
    #[arg(long, env, default_value = "", hide_default_value = true)]
    pub scheduler_config: SchedulerConfig,
    /// Optional features, as Name=true,Name=false
    #[arg(long, env, default_value = "", hide_default_value = true)]
    pub feature_gates: FeatureGates,

    /// How long a claim may fail to launch before it is replaced
    #[arg(long, env, default_value = "5m", value_parser = parse_go_duration)]
    pub launch_timeout: Duration,
    /// How long a launched instance may take to register before it is replaced
    #[arg(long, env, default_value = "15m", value_parser = parse_go_duration)]
    pub registration_timeout: Duration,
    /// How long a registered node that runs nothing may take to initialize before it is replaced
    #[arg(long, env, default_value = "20m", value_parser = parse_go_duration)]
    pub initialization_timeout: Duration,
    /// The least that a consolidation must save, as a percentage of what its nodes cost
    #[arg(long, env, default_value_t = 10, value_parser = clap::value_parser!(u8).range(0..100))]
    pub consolidation_min_saving_percent: u8,
    /// How long a node that took in moved pods is left alone by consolidation
    #[arg(long, env, default_value = "10s", value_parser = parse_go_duration)]
    pub consolidation_cool_down: Duration,

    /// Act without holding the Lease; only for a single replica
    #[arg(long, env)]
    pub disable_leader_election: bool,
    /// The name of the Lease
    #[arg(long, env, default_value = "karpenter-leader-election")]
    pub leader_election_name: String,
    /// The namespace of the Lease and of learned capacity [default: the system namespace]
    #[arg(long, env, default_value = "", hide_default_value = true)]
    pub leader_election_namespace: String,
    /// The controller's own namespace [default: the kubeconfig's or the pod's]
    #[arg(long, env, default_value = "", hide_default_value = true)]
    pub system_namespace: String,
    /// Writes a second to the API server
    #[arg(long, env, default_value_t = 200, value_parser = clap::value_parser!(u32).range(1..))]
    pub kube_client_qps: u32,
    /// Writes to the API server in one burst
    #[arg(long, env, default_value_t = 300, value_parser = clap::value_parser!(u32).range(1..))]
    pub kube_client_burst: u32,

    /// Leave the series for each pod and node out of /metrics
    #[arg(long, env)]
    pub disable_cluster_state_observability: bool,
    /// The least severe level that is logged
    #[arg(long, env, value_enum, default_value = "info")]
    pub log_level: LogLevel,
    /// Where logs go: stdout, stderr or files, separated by commas
    #[arg(long, env, default_value = "stdout", value_delimiter = ',')]
    pub log_output_paths: Vec<String>,
    /// The chart's version, to warn when it is not the controller's
    #[arg(long, env = "TENON_CHART_VERSION", hide = true)]
    pub chart_version: Option<String>,
    /// Print the CustomResourceDefinitions that this controller needs, and exit
    #[arg(long)]
    pub print_crds: bool,

    #[command(flatten)]
    go_runtime: GoRuntimeSettings,
}

/// Settings of Karpenter's Go runtime and libraries. They are accepted so that a deployment's
/// arguments carry over, and have nothing to act on.
#[derive(Args, Clone, Debug)]
struct GoRuntimeSettings {
    #[arg(long, hide = true)]
    enable_profiling: bool,
    #[arg(long, hide = true)]
    disable_controller_warmup: bool,
    #[arg(long, hide = true, allow_hyphen_values = true)]
    memory_limit: Option<String>,
    #[arg(long, hide = true)]
    cpu_requests: Option<String>,
    #[arg(long, hide = true)]
    karpenter_service: Option<String>,
    #[arg(long, hide = true)]
    log_error_output_paths: Option<String>,
}

/// Lets a switch be written as in Go: `--name`, or `--name=false`.
fn go_style_switch(arg: Arg) -> Arg {
    if !matches!(arg.get_action(), ArgAction::SetTrue) {
        return arg;
    }
    let default = arg.get_default_values().first().cloned().unwrap_or_else(|| "false".into());
    arg.action(ArgAction::Set)
        .value_name("BOOL")
        .value_parser(BoolishValueParser::new())
        .hide_possible_values(true)
        .num_args(0..=1)
        .require_equals(true)
        .default_value(default)
        .default_missing_value("true")
}

impl Options {
    /// Reads flags alone, and no variable.
    pub fn from_flags<S: AsRef<str>>(flags: impl IntoIterator<Item = S>) -> Result<Self, clap::Error> {
        let command = Self::augment_args(Command::new("controller").no_binary_name(true));
        let flags = flags.into_iter().map(|flag| flag.as_ref().to_owned());
        Self::from_arg_matches(&command.mut_args(|arg| arg.env(None)).try_get_matches_from(flags)?)
    }

    /// The namespace of the Lease and of learned capacity.
    pub fn namespace<'a>(&'a self, otherwise: &'a str) -> &'a str {
        let named = [&self.leader_election_namespace, &self.system_namespace];
        named.into_iter().find(|name| !name.is_empty()).map_or(otherwise, String::as_str)
    }
}

impl Default for Options {
    fn default() -> Self {
        Self::from_flags::<&str>([]).expect("every setting has a default")
    }
}

#[derive(ValueEnum, Clone, Copy, Debug, PartialEq, Eq)]
#[value(rename_all = "PascalCase")]
pub enum PreferencePolicy {
    Respect,
    Ignore,
}

#[derive(ValueEnum, Clone, Copy, Debug, PartialEq, Eq)]
#[value(rename_all = "PascalCase")]
pub enum MinValuesPolicy {
    Strict,
    BestEffort,
}

#[derive(ValueEnum, Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogLevel {
    Debug,
    #[value(alias = "")]
    Info,
    Warn,
    Error,
}

/// The part of kube-scheduler's configuration that changes where pods can run.
#[derive(Clone, Debug, Default)]
pub struct SchedulerConfig {
    pub default_spreads: Vec<Spread>,
}

impl FromStr for SchedulerConfig {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase", deny_unknown_fields)]
        struct Config {
            pod_topology_spread: Option<SpreadPlugin>,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase", deny_unknown_fields)]
        struct SpreadPlugin {
            default_constraints: Option<Vec<TopologySpreadConstraint>>,
        }
        if text.trim().is_empty() {
            return Ok(Self::default());
        }
        let config: Config = serde_saphyr::from_str(text).map_err(|error| error.to_string())?;
        let mut constraints = config.pod_topology_spread.and_then(|plugin| plugin.default_constraints);
        constraints
            .iter_mut()
            .flatten()
            .for_each(|constraint| constraint.label_selector = Some(Default::default()));
        let spec = PodSpec { topology_spread_constraints: constraints, ..PodSpec::default() };
        let shape = k8s::template("", &PodTemplateSpec { metadata: None, spec: Some(spec) });
        shape
            .problem
            .map_or(Ok(Self { default_spreads: shape.rules.spreads }), |problem| Err(problem.to_string()))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FeatureGates {
    pub reserved_capacity: bool,
    pub spot_to_spot_consolidation: bool,
    pub node_repair: bool,
    pub node_overlay: bool,
    pub static_capacity: bool,
    pub capacity_buffer: bool,
}

/// Gates of Karpenter's whose features Tenon does not have.
const MISSING_FEATURES: [&str; 3] =
    ["TerminateFirstDrift", "TerminateFirstRepair", "PodDeletionCostManagement"];

impl FromStr for FeatureGates {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut gates = Self {
            reserved_capacity: true,
            spot_to_spot_consolidation: false,
            node_repair: false,
            node_overlay: false,
            static_capacity: false,
            capacity_buffer: false,
        };
        for pair in text.split(',').map(str::trim).filter(|pair| !pair.is_empty()) {
            let parsed =
                pair.split_once('=').map(|(name, value)| (name.trim(), value.trim().to_lowercase().parse()));
            let Some((name, Ok(on))) = parsed else {
                return Err(format!("write {pair:?} as Name=true or Name=false"));
            };
            match name {
                "ReservedCapacity" => gates.reserved_capacity = on,
                "SpotToSpotConsolidation" => gates.spot_to_spot_consolidation = on,
                "NodeRepair" => gates.node_repair = on,
                "NodeOverlay" => gates.node_overlay = on,
                "StaticCapacity" => gates.static_capacity = on,
                "CapacityBuffer" => gates.capacity_buffer = on,
                _ if on && MISSING_FEATURES.contains(&name) => {
                    return Err(format!("Tenon does not have the feature {name}; turn that gate off"));
                }
                // As in Karpenter, so that a chart of another version still starts.
                _ => {}
            }
        }
        Ok(gates)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn switches_are_written_as_in_go() {
        let read = |flags: &[&str]| Options::from_flags(flags).unwrap();
        assert!(!read(&[]).disable_leader_election);
        assert!(read(&["--disable-leader-election"]).disable_leader_election);
        assert!(!read(&["--disable-leader-election=false"]).disable_leader_election);
        assert!(read(&[]).ignore_dra_requests);
        assert!(!read(&["--ignore-dra-requests=false", "--memory-limit", "-1"]).ignore_dra_requests);
    }

    #[test]
    fn a_missing_feature_is_named_and_an_unknown_gate_is_not_an_error() {
        let gates: FeatureGates = "NodeRepair=true, ReservedCapacity=False,Future=true".parse().unwrap();
        assert!(gates.node_repair && !gates.reserved_capacity);
        assert!("TerminateFirstDrift=false".parse::<FeatureGates>().is_ok());
        assert!(
            "TerminateFirstDrift=true".parse::<FeatureGates>().unwrap_err().contains("TerminateFirstDrift")
        );
        assert!("NodeRepair".parse::<FeatureGates>().unwrap_err().contains("Name=true"));
    }
}
