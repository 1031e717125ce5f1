//! The provider's settings, under Karpenter's names.

use std::net::SocketAddr;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use clap::ArgAction;
use clap::builder::BoolishValueParser;
use jiff::SignedDuration;
use tenon_provider_api::{ErrorKind, ProviderError};

const MIN_REFRESH: Duration = Duration::from_mins(1);
const VM_MEMORY_OVERHEAD: f64 = 0.075;

/// The AWS provider's settings. An empty text counts as unset, since charts pass them that way.
#[derive(Clone, Debug, clap::Args)]
#[group(id = "aws")]
#[command(next_help_heading = "AWS")]
pub struct Options {
    /// The cluster's name, by which its instances are tagged and found
    #[arg(long, env, value_name = "NAME")]
    pub cluster_name: String,

    /// The API server's URL, for nodes to join [default: from EKS]
    #[arg(long, env, value_name = "URL")]
    pub cluster_endpoint: Option<String>,

    /// The API server's certificate authority, as PEM in base64 [default: the controller's own]
    #[arg(long, env, value_name = "BASE64", hide_env_values = true)]
    pub cluster_ca_bundle: Option<String>,

    /// Take the Kubernetes version from EKS, not from the API server
    #[arg(long, env, default_value_t = false, value_name = "BOOL", value_parser = BoolishValueParser::new())]
    #[arg(action = ArgAction::Set, num_args = 0..=1, default_missing_value = "true")]
    pub eks_control_plane: bool,

    /// The VPC has no route to the internet: estimate on-demand prices, and call IAM only for `role`
    #[arg(long, env, default_value_t = false, value_name = "BOOL", value_parser = BoolishValueParser::new())]
    #[arg(action = ArgAction::Set, num_args = 0..=1, default_missing_value = "true")]
    pub isolated_vpc: bool,

    /// The name of the SQS queue that receives EC2's interruption events
    #[arg(long, env, value_name = "NAME")]
    pub interruption_queue: Option<String>,

    /// The share of an instance's memory that its node is assumed not to see, until one is measured
    #[arg(long, env, default_value_t = VM_MEMORY_OVERHEAD, value_name = "FRACTION")]
    pub vm_memory_overhead_percent: f64,

    /// Network interfaces on each node that hold no pod addresses
    #[arg(long, env, default_value_t = 0, value_name = "COUNT")]
    pub reserved_enis: u32,

    /// Do not test a node class's permissions with dry runs
    #[arg(long, env, default_value_t = false, value_name = "BOOL", value_parser = BoolishValueParser::new())]
    #[arg(action = ArgAction::Set, num_args = 0..=1, default_missing_value = "true")]
    pub disable_dry_run: bool,

    /// Keep out of zones that a zonal shift has moved the cluster away from
    #[arg(long, env, default_value_t = false, value_name = "BOOL", value_parser = BoolishValueParser::new())]
    #[arg(action = ArgAction::Set, num_args = 0..=1, default_missing_value = "true")]
    pub enable_zonal_shift: bool,

    /// How often images are looked up again; at least 1m
    #[arg(long, env, default_value = "1m", value_name = "DURATION", value_parser = refresh_interval)]
    pub ami_refresh_interval: Duration,

    /// How often subnets are looked up again; at least 1m
    #[arg(long, env, default_value = "1m", value_name = "DURATION", value_parser = refresh_interval)]
    pub subnet_refresh_interval: Duration,

    /// How often security groups are looked up again; at least 1m
    #[arg(long, env, default_value = "1m", value_name = "DURATION", value_parser = refresh_interval)]
    pub security_group_refresh_interval: Duration,

    /// Karpenter's AWS feature gates, as Name=bool,...; none is supported
    #[arg(long, env, value_name = "GATES")]
    pub aws_feature_gates: Option<String>,

    /// The DNS server that resolves AWS's host names [default: the system's]
    #[arg(long, env, value_name = "ADDR:PORT")]
    pub dns_server: Option<SocketAddr>,

    /// Whether capacity reservations are used: the core's feature gate `ReservedCapacity`.
    #[arg(skip = true)]
    pub reserved_capacity: bool,
}

impl Options {
    /// The defaults, whatever the environment says.
    pub fn for_cluster(name: &str) -> Self {
        Self {
            cluster_name: name.to_owned(),
            cluster_endpoint: None,
            cluster_ca_bundle: None,
            eks_control_plane: false,
            isolated_vpc: false,
            interruption_queue: None,
            vm_memory_overhead_percent: VM_MEMORY_OVERHEAD,
            reserved_enis: 0,
            disable_dry_run: false,
            enable_zonal_shift: false,
            ami_refresh_interval: MIN_REFRESH,
            subnet_refresh_interval: MIN_REFRESH,
            security_group_refresh_interval: MIN_REFRESH,
            aws_feature_gates: None,
            dns_server: None,
            reserved_capacity: true,
        }
    }

    /// Drops empty texts, and refuses what cannot work.
    pub(crate) fn checked(mut self) -> Result<Self, ProviderError> {
        for text in [&mut self.cluster_endpoint, &mut self.cluster_ca_bundle, &mut self.interruption_queue] {
            *text = text.take().map(|text| text.split_whitespace().collect::<String>());
            text.take_if(|text| text.is_empty());
        }
        if let Some(problem) = self.problem() {
            return Err(ProviderError::new(ErrorKind::BadConfiguration, problem));
        }
        let gates = self.aws_feature_gates.iter().flat_map(|gates| gates.split(','));
        for (gate, value) in gates.filter_map(|gate| gate.split_once('=')) {
            if value.trim().eq_ignore_ascii_case("true") {
                tracing::warn!("AWS_FEATURE_GATES turns on {}, which Tenon does not support", gate.trim());
            }
        }
        Ok(self)
    }

    fn problem(&self) -> Option<String> {
        let name = &self.cluster_name;
        let is_url = |text: &&String| url::Url::parse(text).is_ok_and(|url| url.has_host());
        // EC2's filters read `*` and `?` as wildcards, and would list another cluster's instances.
        if name.is_empty() || name.contains(['*', '?', '\\']) || name.contains(char::is_whitespace) {
            Some(format!("CLUSTER_NAME is {name:?}; set it to the cluster's name"))
        } else if let Some(endpoint) = self.cluster_endpoint.as_ref().filter(|text| !is_url(text)) {
            Some(format!("CLUSTER_ENDPOINT is {endpoint:?}; write a URL, such as https://api.example.com"))
        } else if self.cluster_ca_bundle.as_ref().is_some_and(|text| BASE64_STANDARD.decode(text).is_err()) {
            Some("CLUSTER_CA_BUNDLE is not base64; encode the certificate authority's PEM file".to_owned())
        } else if !(0.0..1.0).contains(&self.vm_memory_overhead_percent) {
            let share = self.vm_memory_overhead_percent;
            Some(format!("VM_MEMORY_OVERHEAD_PERCENT is {share}; write a fraction below 1, such as 0.075"))
        } else {
            None
        }
    }
}

fn refresh_interval(text: &str) -> Result<Duration, String> {
    let interval = text.parse::<SignedDuration>().ok().and_then(|interval| interval.try_into().ok());
    interval
        .filter(|interval| *interval >= MIN_REFRESH)
        .ok_or_else(|| "write a duration of at least 1m, such as 5m or 1h30m".to_owned())
}
