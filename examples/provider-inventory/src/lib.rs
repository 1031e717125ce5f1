//! A Tenon provider for a fixed inventory of machines, which commands power on and off.

mod config;
mod ledger;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use futures::future::select_ok;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tenon_provider_api::*;

use config::{Config, MachineType};
use ledger::{Entries, Entry, Ledger, Phase};

/// Compiles the code of the guide to writing a provider.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/providers.md")]
struct Guide;

/// How long a finished token is remembered, in case it is replayed.
const MEMORY: SignedDuration = SignedDuration::from_hours(24);

pub struct Inventory {
    info: ProviderInfo,
    config: Config,
    ledger: Ledger,
}

/// The spec of a `MachineClass`.
#[derive(Deserialize)]
struct Spec {
    image: String,
    #[serde(default)]
    types: Vec<String>,
}

/// What `prepare` hands to `launch`.
#[derive(Serialize, Deserialize)]
struct Parameters {
    /// Best first.
    types: Vec<String>,
    image: String,
    /// As the kubelet's `--node-labels` and `--register-with-taints` take them.
    labels: String,
    taints: String,
}

impl Inventory {
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let config = Config::load(path)?;
        let folder = config.state_folder.clone();
        std::fs::create_dir_all(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
        let kind = NodeClassKind {
            group: "inventory.example.com".into(),
            version: "v1".into(),
            kind: "MachineClass".into(),
            plural: "machineclasses".into(),
            crd: || {
                let crd = tenon_controller::manifest::parse_typed("crd.yaml", include_str!("../crd.yaml"));
                crd.expect("the embedded definition is YAML")
            },
        };
        let mut info = ProviderInfo::new("inventory", kind);
        info.abilities.drift = true;
        // Resolving is cheap, and it is how the core hears that a machine is free again.
        info.refresh = Duration::from_secs(10);
        Ok(Self { info, config, ledger: Ledger { folder } })
    }

    /// The machines of a type that no launch holds. The one that was tried longest ago comes
    /// first, so that a broken machine does not take every attempt.
    fn free(&self, entries: &Entries, kind: &str) -> Vec<&str> {
        let history = |machine| entries.values().filter(move |entry| entry.machine == machine);
        let of_kind =
            self.config.machines.iter().filter(|(_, its)| *its == kind).map(|(name, _)| name.as_str());
        let mut free: Vec<_> =
            of_kind.filter(|machine| !history(*machine).any(Entry::holds_machine)).collect();
        free.sort_by_cached_key(|machine| history(*machine).map(|entry| entry.recorded_at).max());
        free
    }

    /// Gives the token a machine that is off, or records that there is none.
    async fn reserve(&self, attempt: &LaunchAttempt, wanted: &Parameters) -> Result<Entry, ProviderError> {
        let entry = |phase, machine: &str, kind: &str| Entry {
            phase,
            machine: machine.into(),
            machine_type: kind.into(),
            image: wanted.image.clone(),
            recorded_at: Timestamp::now(),
        };
        // If another call with this token came first, its entry stands.
        let record =
            |entries: &mut Entries, entry| entries.entry(attempt.token.clone()).or_insert(entry).clone();
        let (mut silent, mut answered) = (None, false);
        for kind in &wanted.types {
            for machine in self.ledger.with(|entries| self.free(entries, kind))? {
                match self.config.is_on(machine).await {
                    Err(error) => silent = Some(error),
                    Ok(true) => answered = true,
                    Ok(false) => {
                        answered = true;
                        let reserved = self.ledger.with(|entries| {
                            let still_free = self.free(entries, kind).contains(&machine);
                            still_free.then(|| record(entries, entry(Phase::Reserved, machine, kind)))
                        })?;
                        if let Some(reserved) = reserved {
                            return Ok(reserved);
                        }
                    }
                }
            }
        }
        match silent {
            // One dead machine is a lack of capacity. A rack that is silent is not.
            Some(error) if !answered && self.check().await.is_err() => Err(error),
            _ => self.ledger.with(|entries| record(entries, entry(Phase::SoldOut, "", ""))),
        }
    }

    /// Powers on the token's machine, unless an earlier call has settled the matter.
    async fn start(
        &self,
        token: &LaunchToken,
        entry: Entry,
        wanted: &Parameters,
    ) -> Result<Entry, ProviderError> {
        let _held = self.ledger.hold(&entry.machine).await?;
        let mut entry = self.ledger.get(token)?.unwrap_or(entry);
        if entry.phase == Phase::Reserved {
            let Instance { id, .. } = instance(token, &entry);
            let env = [
                ("TENON_PROVIDER_ID", id.as_str()),
                ("TENON_IMAGE", &wanted.image),
                ("TENON_NODE_LABELS", &wanted.labels),
                ("TENON_NODE_TAINTS", &wanted.taints),
            ];
            entry.phase = match self.config.run(&self.config.commands.power_on, &entry.machine, &env).await {
                Ok(_) => Phase::On,
                Err(error) if self.config.is_on(&entry.machine).await == Ok(false) => {
                    Phase::Failed(error.message)
                }
                Err(error) => return Err(ProviderError::new(ErrorKind::OutcomeUnknown, error.message)),
            };
            self.ledger.set_phase(token, entry.phase.clone())?;
        }
        Ok(entry)
    }

    fn find(&self, id: &ProviderId) -> Result<Option<(LaunchToken, Entry)>, ProviderError> {
        let token = LaunchToken(id.as_str().rsplit('.').next().unwrap_or_default().into());
        let entry = self
            .ledger
            .get(&token)?
            .filter(|entry| entry.holds_machine() && instance(&token, entry).id == *id);
        Ok(entry.map(|entry| (token, entry)))
    }
}

fn offering(price: Price) -> Offering {
    Offering::new(None, CapacityType::OnDemand, price)
}

fn instance_type(name: &str, kind: &MachineType, free: usize) -> Arc<InstanceType> {
    let arch = kind.arch.as_deref().unwrap_or("amd64");
    let mut allocatable = kind.capacity.clone();
    allocatable -= &kind.reserved;
    Arc::new(InstanceType {
        name: name.into(),
        labels: labels::from_pairs([
            (labels::INSTANCE_TYPE, name),
            (labels::ARCH, arch),
            (labels::OS, "linux"),
        ]),
        capacity: kind.capacity.clone(),
        allocatable,
        offerings: vec![Offering {
            remaining: Some(free as u32),
            ..offering(Price::from_dollars(kind.price_per_hour))
        }],
    })
}

/// The id holds the token, so that a machine is a new instance each time that it is used.
fn instance(token: &LaunchToken, entry: &Entry) -> Instance {
    Instance {
        id: ProviderId(format!("inventory:///{}.{token}", entry.machine).into()),
        instance_type: entry.machine_type.as_str().into(),
        labels: Labels::clone(&offering(Price::ZERO).labels),
        state: match entry.phase {
            Phase::Reserved => InstanceState::Starting,
            Phase::On => InstanceState::Running,
            _ => InstanceState::Terminating,
        },
        launched_at: entry.recorded_at,
        token: Some(token.clone()),
        image_id: Some(entry.image.as_str().into()),
        attributes: Default::default(),
    }
}

#[async_trait]
impl CloudProvider for Inventory {
    fn info(&self) -> &ProviderInfo {
        &self.info
    }

    async fn check(&self) -> Result<(), ProviderError> {
        let probes = self.config.machines.keys().take(3).map(|machine| Box::pin(self.config.is_on(machine)));
        let late =
            |_| ProviderError::new(ErrorKind::Unreachable(Step::Reply), "no machine reports its status");
        tokio::time::timeout(Duration::from_secs(3), select_ok(probes)).await.map_err(late)?.map(drop)
    }

    async fn resolve(&self, class: &NodeClass, _: &ClusterFacts) -> Result<Resolution, ProviderError> {
        let not_ready = |reason, message| {
            let conditions = vec![ClassCondition::failed("MachinesReady", reason, message)];
            Ok(Resolution { conditions, ..Resolution::default() })
        };
        let spec = match Spec::deserialize(&class.spec) {
            Ok(spec) => spec,
            Err(error) => return not_ready("InvalidSpec", error.to_string()),
        };
        if let Some(unknown) = spec.types.iter().find(|name| !self.config.types.contains_key(*name)) {
            return not_ready("TypeNotFound", format!("the inventory has no type {unknown:?}"));
        }
        let chosen =
            self.config.types.iter().filter(|(name, _)| spec.types.is_empty() || spec.types.contains(name));
        let types = self.ledger.with(|entries| {
            chosen.map(|(name, kind)| instance_type(name, kind, self.free(entries, name).len())).collect()
        })?;
        let mut resolved = ResolvedClass::new(&class.name, types, spec.image.clone());
        resolved.node_fingerprint = spec.image;
        let conditions = vec![ClassCondition::met("MachinesReady")];
        Ok(Resolution { conditions, class: Some(resolved), ..Resolution::default() })
    }

    async fn prepare(&self, class: &ResolvedClass, request: &LaunchRequest) -> Result<Value, ProviderError> {
        // A kubelet may not set Kubernetes' own labels. The core writes them at registration.
        let own = request
            .labels
            .iter()
            .filter(|(key, _)| !key.contains("kubernetes.io/") && !key.contains("k8s.io/"));
        Ok(json!(Parameters {
            types: request.options.iter().map(|option| option.instance_type.name.to_string()).collect(),
            image: class.detail::<String>().cloned().unwrap_or_default(),
            labels: own.map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(","),
            taints: request.taints.iter().map(Taint::to_string).collect::<Vec<_>>().join(","),
        }))
    }

    async fn launch(&self, attempt: &LaunchAttempt) -> Result<LaunchOutcome, ProviderError> {
        let wanted = Parameters::deserialize(&attempt.parameters).map_err(|error| {
            ProviderError::new(ErrorKind::BadConfiguration, format!("stored launch: {error}"))
        })?;
        let mut entry = match self.ledger.get(&attempt.token)? {
            Some(entry) => entry,
            None => self.reserve(attempt, &wanted).await?,
        };
        if entry.phase == Phase::Reserved {
            entry = self.start(&attempt.token, entry, &wanted).await?;
        }
        Ok(match entry.phase {
            Phase::SoldOut => {
                let instance_types = wanted.types.iter().map(SmolStr::new).collect();
                let kind = ErrorKind::sold_out(OfferingScope { instance_types, ..OfferingScope::default() });
                let message =
                    format!("no machine of type {} is off and answering", wanted.types.join(" or "));
                LaunchOutcome::refused(ProviderError::new(kind, message))
            }
            Phase::Failed(why) => LaunchOutcome::refused(ProviderError::new(ErrorKind::Transient, why)),
            _ => LaunchOutcome { instances: vec![instance(&attempt.token, &entry)], failures: Vec::new() },
        })
    }

    async fn get(&self, id: &ProviderId) -> Result<Option<Instance>, ProviderError> {
        let Some((token, entry)) = self.find(id)? else { return Ok(None) };
        let mut instance = instance(&token, &entry);
        if entry.phase == Phase::On && !self.config.is_on(&entry.machine).await? {
            instance.state = InstanceState::Stopped;
        }
        Ok(Some(instance))
    }

    async fn list(&self) -> Result<Vec<Instance>, ProviderError> {
        self.ledger.with(|entries| {
            let held = entries.iter().filter(|(_, entry)| entry.holds_machine());
            held.map(|(token, entry)| instance(token, entry)).collect()
        })
    }

    async fn terminate(&self, id: &ProviderId) -> Result<Termination, ProviderError> {
        let Some((_, Entry { machine, .. })) = self.find(id)? else { return Ok(Termination::Gone) };
        let _held = self.ledger.hold(&machine).await?;
        // While this call waited, the machine may have been released and given to another.
        let Some((token, _)) = self.find(id)? else { return Ok(Termination::Gone) };
        self.ledger.set_phase(&token, Phase::Stopping)?;
        if self.config.is_on(&machine).await? {
            self.config.run(&self.config.commands.power_off, &machine, &[]).await?;
            return Ok(Termination::InProgress);
        }
        self.ledger.set_phase(&token, Phase::Released)?;
        Ok(Termination::Gone)
    }

    fn drift(&self, class: &ResolvedClass, instance: &Instance) -> Option<Drift> {
        let (wanted, booted) = (class.detail::<String>()?, instance.image_id.as_ref()?);
        let message = format!("it booted {booted}, and the class now names {wanted}");
        (booted != wanted).then(|| Drift { reason: "ImageDrift".into(), message })
    }

    async fn sweep(&self, _: &[NodeClass], unsettled: &[LaunchAttempt]) -> Result<(), ProviderError> {
        self.ledger.with(|entries| {
            entries.retain(|token, entry| {
                entry.holds_machine()
                    || Timestamp::now().duration_since(entry.recorded_at) < MEMORY
                    || unsettled.iter().any(|attempt| attempt.token == *token)
            });
        })
    }
}
