//! A small cloud in memory, and a provider for it that can be given one flaw.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tenon_provider_api::conformance::{Rig, Trouble};
use tenon_provider_api::*;

/// Mistakes that providers really make.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flaw {
    NoStatusSubresource,
    AllocatesMoreThanItHas,
    UndeclaredLabel,
    HashesPerProcess,
    BadClassIsAnError,
    PanicsOnABadSpec,
    PrepareLaunches,
    PicksItsOwnType,
    DropsOfferingLabels,
    IgnoresTokens,
    ChecksThenActs,
    KeepsTokensInMemory,
    CallsALostReplyARefusal,
    RecordsTheTokenLast,
    ForgetsTokensOnTermination,
    ListsOnePage,
    ListsStrangers,
    TerminatesStrangers,
    SaysGoneAtOnce,
    FailsOnASecondTermination,
    ReusesIds,
    SweepsInstances,
    SoldOutIsAnError,
    SoldOutNamesOtherOfferings,
    QuotaIsTransient,
    ThrottlingIsSoldOut,
    DenialIsTransient,
    ListsNothingWhenUnreachable,
    HangsWhenUnreachable,
    RefusesReplays,
    AlwaysDrifted,
    NeverDrifted,
    NewsNamesTheWrongInstance,
}

#[derive(Default)]
struct Records {
    owned: Vec<Instance>,
    strangers: Vec<ProviderId>,
    tokens: BTreeMap<LaunchToken, Vec<Instance>>,
    started: usize,
    processes: usize,
    trouble: Option<Trouble>,
    news: Vec<Interruption>,
}

#[derive(Clone, Default)]
pub struct Cloud {
    records: Arc<Mutex<Records>>,
    flaw: Option<Flaw>,
}

impl Cloud {
    pub fn with_flaw(flaw: Flaw) -> Self {
        Self { flaw: Some(flaw), ..Self::default() }
    }

    pub fn connect(&self) -> Provider {
        let has_status = self.flaw != Some(Flaw::NoStatusSubresource);
        let kind = NodeClassKind {
            group: "example.com".into(),
            version: "v1".into(),
            kind: "ToyClass".into(),
            plural: "toyclasses".into(),
            crd: if has_status { || crd(json!({"status": {}})) } else { || crd(json!({})) },
        };
        let mut info = ProviderInfo::new("toy", kind);
        info.abilities = Abilities { drift: true, interruptions: true };
        info.max_launch_count = 10;
        let mut records = self.records.lock();
        records.processes += 1;
        Provider { cloud: self.clone(), info, process: records.processes, tokens: Mutex::default() }
    }
}

fn crd(subresources: Value) -> Value {
    json!({
        "metadata": {"name": "toyclasses.example.com"},
        "spec": {
            "group": "example.com",
            "scope": "Cluster",
            "names": {"kind": "ToyClass", "plural": "toyclasses"},
            "versions": [{
                "name": "v1",
                "served": true,
                "subresources": subresources,
                "schema": {"openAPIV3Schema": {"properties": {"status": {"properties": {"conditions": {}}}}}},
            }],
        },
    })
}

fn class(image: &str) -> NodeClass {
    NodeClass { name: "toy".into(), spec: json!({"image": image}), ..NodeClass::default() }
}

#[async_trait]
impl Rig for Cloud {
    async fn provider(&self) -> Arc<dyn CloudProvider> {
        Arc::new(self.connect())
    }

    fn class(&self) -> NodeClass {
        class("v1")
    }

    fn broken_class(&self) -> NodeClass {
        class("")
    }

    async fn alive(&self) -> Vec<String> {
        let records = self.records.lock();
        let owned = records.owned.iter().map(|instance| &instance.id);
        owned.chain(&records.strangers).map(|id| id.short().to_owned()).collect()
    }

    async fn start_stranger(&self) -> Option<ProviderId> {
        self.records.lock().strangers.push("toy:///stranger".into());
        Some("toy:///stranger".into())
    }

    async fn cause(&self, trouble: Trouble) -> bool {
        self.records.lock().trouble = Some(trouble);
        true
    }

    async fn heal(&self) {
        self.records.lock().trouble = None;
    }

    async fn cause_drift(&self) -> Option<NodeClass> {
        Some(class("v2"))
    }

    async fn interrupt(&self, instance: &Instance) -> bool {
        let wrong = self.flaw == Some(Flaw::NewsNamesTheWrongInstance);
        self.records.lock().news.push(Interruption {
            instance: if wrong { instance.id.as_str() } else { instance.id.short() }.into(),
            reason: "Maintenance".into(),
            message: "its host is being retired".into(),
            urgency: Urgency::Drain,
            sold_out: false,
            receipt: None,
        });
        true
    }
}

pub struct Provider {
    cloud: Cloud,
    info: ProviderInfo,
    process: usize,
    tokens: Mutex<BTreeMap<LaunchToken, Vec<Instance>>>,
}

fn offering() -> Offering {
    Offering::new(Some("a"), CapacityType::OnDemand, Price::ZERO)
}

fn fail<T>(kind: ErrorKind) -> Result<T, ProviderError> {
    Err(ProviderError::new(kind, "the cloud says no"))
}

impl Provider {
    fn has(&self, flaw: Flaw) -> bool {
        self.cloud.flaw == Some(flaw)
    }

    /// One trip to the cloud.
    async fn call(&self) -> Result<(), ProviderError> {
        tokio::time::sleep(Duration::from_millis(20)).await;
        let trouble = self.cloud.records.lock().trouble;
        match trouble {
            Some(Trouble::Unreachable) if self.has(Flaw::HangsWhenUnreachable) => {
                std::future::pending().await
            }
            Some(Trouble::Unreachable) => fail(ErrorKind::Unreachable(Step::Connect)),
            Some(Trouble::Throttled) if self.has(Flaw::ThrottlingIsSoldOut) => {
                fail(ErrorKind::sold_out(OfferingScope::default()))
            }
            Some(Trouble::Throttled) => fail(ErrorKind::Throttled),
            _ => Ok(()),
        }
    }

    fn instance_type(&self, name: &str, cores: i64) -> Arc<InstanceType> {
        let size = |cores: i64| {
            Resources::from_iter([("cpu", cores * 1000), ("memory", cores << 32), ("pods", 110)])
        };
        let mut labels = labels::from_pairs([
            (labels::INSTANCE_TYPE, name),
            (labels::ARCH, "amd64"),
            (labels::OS, "linux"),
        ]);
        if self.has(Flaw::UndeclaredLabel) {
            labels.insert("example.com/cores".into(), cores.to_string().into());
        }
        Arc::new(InstanceType {
            name: name.into(),
            labels,
            capacity: size(cores),
            allocatable: size(cores + i64::from(self.has(Flaw::AllocatesMoreThanItHas))),
            offerings: vec![Offering { price: Price(cores as u64), ..offering() }],
        })
    }

    fn start(&self, token: Option<&LaunchToken>, parameters: &Value) -> Instance {
        let mut records = self.cloud.records.lock();
        records.started += 1;
        let number = if self.has(Flaw::ReusesIds) { records.owned.len() } else { records.started };
        let wanted = parameters["type"].as_str().unwrap();
        let instance = Instance {
            id: format!("toy:///{number}").as_str().into(),
            instance_type: if self.has(Flaw::PicksItsOwnType) { "small" } else { wanted }.into(),
            labels: if self.has(Flaw::DropsOfferingLabels) {
                Labels::new()
            } else {
                (*offering().labels).clone()
            },
            state: InstanceState::Running,
            launched_at: Timestamp::UNIX_EPOCH,
            token: token.cloned(),
            image_id: parameters["image"].as_str().map(Into::into),
            attributes: BTreeMap::new(),
        };
        records.owned.push(instance.clone());
        instance
    }

    fn with_tokens<T>(&self, with: impl FnOnce(&mut BTreeMap<LaunchToken, Vec<Instance>>) -> T) -> T {
        if self.has(Flaw::KeepsTokensInMemory) {
            with(&mut self.tokens.lock())
        } else {
            with(&mut self.cloud.records.lock().tokens)
        }
    }

    fn refusal(&self) -> Option<ErrorKind> {
        let types =
            if self.has(Flaw::SoldOutNamesOtherOfferings) { ["other".into()].into() } else { [].into() };
        let scope = OfferingScope { instance_types: types, ..OfferingScope::default() };
        match self.cloud.records.lock().trouble? {
            Trouble::SoldOut => Some(ErrorKind::sold_out(scope)),
            Trouble::Quota if self.has(Flaw::QuotaIsTransient) => Some(ErrorKind::Transient),
            Trouble::Quota => Some(ErrorKind::quota(scope)),
            Trouble::NotAuthorized if self.has(Flaw::DenialIsTransient) => Some(ErrorKind::Transient),
            Trouble::NotAuthorized => Some(ErrorKind::NotAuthorized),
            _ => None,
        }
    }
}

#[async_trait]
impl CloudProvider for Provider {
    fn info(&self) -> &ProviderInfo {
        &self.info
    }

    async fn check(&self) -> Result<(), ProviderError> {
        self.call().await
    }

    async fn resolve(&self, class: &NodeClass, _: &ClusterFacts) -> Result<Resolution, ProviderError> {
        self.call().await?;
        let image = class.spec["image"].as_str();
        assert!(image.is_some() || !self.has(Flaw::PanicsOnABadSpec), "no image");
        let Some(image) = image.filter(|image| !image.is_empty()) else {
            if self.has(Flaw::BadClassIsAnError) {
                return fail(ErrorKind::BadConfiguration);
            }
            let conditions = vec![ClassCondition::failed("ImageReady", "ImageNotFound", "name an image")];
            return Ok(Resolution { conditions, ..Resolution::default() });
        };
        let types = vec![self.instance_type("small", 2), self.instance_type("large", 8)];
        let mut resolved = ResolvedClass::new(&class.name, types, image.to_owned());
        resolved.spec_hash = self.has(Flaw::HashesPerProcess).then(|| self.process.to_string());
        Ok(Resolution { class: Some(resolved), ..Resolution::default() })
    }

    async fn prepare(&self, class: &ResolvedClass, request: &LaunchRequest) -> Result<Value, ProviderError> {
        let parameters =
            json!({"type": request.options[0].instance_type.name, "image": class.detail::<String>()});
        if self.has(Flaw::PrepareLaunches) {
            self.start(None, &parameters);
        }
        Ok(parameters)
    }

    async fn launch(&self, attempt: &LaunchAttempt) -> Result<LaunchOutcome, ProviderError> {
        let refused = |kind| Ok(LaunchOutcome::refused(ProviderError::new(kind, "the cloud says no")));
        self.call().await?;
        let known = self.with_tokens(|tokens| tokens.get(&attempt.token).cloned());
        let known = known.filter(|_| !self.has(Flaw::IgnoresTokens));
        match self.refusal() {
            Some(kind) if self.has(Flaw::SoldOutIsAnError) => return fail(kind),
            Some(kind) if known.is_none() || self.has(Flaw::RefusesReplays) => return refused(kind),
            _ => {}
        }
        if self.has(Flaw::ChecksThenActs) {
            self.call().await?;
        }
        let start = |_| self.start(Some(&attempt.token), &attempt.parameters);
        let instances = known.unwrap_or_else(|| (0..attempt.count).map(start).collect());
        if self.has(Flaw::RecordsTheTokenLast) {
            self.call().await?;
        }
        self.with_tokens(|tokens| tokens.insert(attempt.token.clone(), instances.clone()));
        self.call().await?;
        match self.cloud.records.lock().trouble {
            Some(Trouble::LostReply) if self.has(Flaw::CallsALostReplyARefusal) => {
                refused(ErrorKind::Transient)
            }
            Some(Trouble::LostReply) => fail(ErrorKind::OutcomeUnknown),
            _ => Ok(LaunchOutcome { instances, failures: Vec::new() }),
        }
    }

    async fn get(&self, id: &ProviderId) -> Result<Option<Instance>, ProviderError> {
        self.call().await?;
        Ok(self.cloud.records.lock().owned.iter().find(|instance| instance.id == *id).cloned())
    }

    async fn list(&self) -> Result<Vec<Instance>, ProviderError> {
        match self.call().await {
            Err(_) if self.has(Flaw::ListsNothingWhenUnreachable) => return Ok(Vec::new()),
            result => result?,
        }
        let records = self.cloud.records.lock();
        let mut instances = records.owned.clone();
        if self.has(Flaw::ListsOnePage) {
            instances.truncate(1);
        }
        if let (true, Some(id), Some(like)) =
            (self.has(Flaw::ListsStrangers), records.strangers.first(), instances.first())
        {
            instances.push(Instance { id: id.clone(), token: None, ..like.clone() });
        }
        Ok(instances)
    }

    async fn terminate(&self, id: &ProviderId) -> Result<Termination, ProviderError> {
        self.call().await?;
        let mut records = self.cloud.records.lock();
        if self.has(Flaw::TerminatesStrangers) {
            records.strangers.retain(|stranger| stranger != id);
        }
        let Some(index) = records.owned.iter().position(|instance| instance.id == *id) else {
            let fails = self.has(Flaw::FailsOnASecondTermination);
            return if fails { fail(ErrorKind::Transient) } else { Ok(Termination::Gone) };
        };
        if records.owned[index].state != InstanceState::Terminating {
            records.owned[index].state = InstanceState::Terminating;
            return Ok(if self.has(Flaw::SaysGoneAtOnce) {
                Termination::Gone
            } else {
                Termination::InProgress
            });
        }
        let gone = records.owned.remove(index);
        if self.has(Flaw::ForgetsTokensOnTermination) {
            records.tokens.retain(|token, _| Some(token) != gone.token.as_ref());
        }
        Ok(Termination::Gone)
    }

    fn drift(&self, class: &ResolvedClass, instance: &Instance) -> Option<Drift> {
        let outdated = instance.image_id.as_deref() != class.detail::<String>().map(String::as_str);
        let drifted = (outdated || self.has(Flaw::AlwaysDrifted)) && !self.has(Flaw::NeverDrifted);
        drifted.then(|| Drift { reason: "ImageDrift".into(), message: "there is a newer image".into() })
    }

    async fn interruptions(&self) -> Result<Vec<Interruption>, ProviderError> {
        self.call().await?;
        Ok(self.cloud.records.lock().news.clone())
    }

    async fn sweep(&self, _: &[NodeClass], _: &[LaunchAttempt]) -> Result<(), ProviderError> {
        if self.has(Flaw::SweepsInstances) {
            self.cloud.records.lock().owned.clear();
        }
        Ok(())
    }
}
