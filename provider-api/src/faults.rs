//! Latency and errors for any provider, injected at the trait.
//!
//! [`Faulty`] keeps the contract while it misbehaves, so whatever goes wrong under it is a fault
//! of the core or of the provider, as it would be on a bad day in a real cloud.

use std::collections::{BTreeMap, VecDeque};
use std::path::PathBuf;
use std::sync::Arc;

use jiff::SignedDuration;
use parking_lot::Mutex;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use smol_str::SmolStr;

use crate::{
    CloudProvider, ClusterFacts, Drift, ErrorKind, Instance, Interruption, Labels, LaunchAttempt,
    LaunchOption, LaunchOutcome, LaunchRequest, LaunchToken, NodeClass, OfferingScope, ProviderError,
    ProviderId, ProviderInfo, Resolution, ResolvedClass, Step, Termination, async_trait,
};

/// Names a JSON file with a list of [`Fault`]s, for [`Faulty::from_env`].
pub const FAULTS_VARIABLE: &str = "TENON_PROVIDER_FAULTS";

/// How many prepared launches are remembered, to match faults against their options.
const REMEMBERED_LAUNCHES: usize = 256;

/// A rule: the calls that it matches, and what happens to them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Fault {
    /// The default is every call that `error` can happen to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub call: Option<Call>,
    /// Matches only launches whose first choice is this type.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instance_type: Option<SmolStr>,
    /// Matches only launches whose first choice has these offering labels.
    #[serde(skip_serializing_if = "Labels::is_empty")]
    pub offering: Labels,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Failure>,
    /// A wait before the call, such as `300ms`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub latency: Option<SignedDuration>,
    /// The default is 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub probability: Option<f64>,
    /// How many calls it hits. The default is all of them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub times: Option<u32>,
}

/// The methods of [`CloudProvider`] that wait for the cloud.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Call {
    Check,
    Resolve,
    Prepare,
    Launch,
    Get,
    List,
    Terminate,
    NameInstance,
    Interruptions,
    Acknowledge,
    Release,
    Sweep,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Failure {
    /// Launches only. Sells out what the fault matches, or else the launch's first choice.
    SoldOut,
    /// Launches only, with the same scope as `SoldOut`.
    Quota,
    Throttled,
    BadConfiguration,
    NotAuthorized,
    Unreachable,
    Transient,
    /// The call takes effect, and its reply is lost.
    LostReply,
}

impl Fault {
    fn matches(&self, call: Call, first_choice: Option<&LaunchOption>) -> bool {
        let about_offerings = self.instance_type.is_some()
            || !self.offering.is_empty()
            || matches!(self.error, Some(Failure::SoldOut | Failure::Quota));
        let covers = |option: &LaunchOption| {
            self.scope().covers("", &option.instance_type.name, &option.offering.labels)
        };
        self.call.is_none_or(|wanted| wanted == call)
            && (!about_offerings || first_choice.is_some_and(covers))
    }

    fn scope(&self) -> OfferingScope {
        OfferingScope {
            instance_types: self.instance_type.iter().cloned().collect(),
            offering_labels: self.offering.clone(),
            node_class: None,
        }
    }

    fn error(&self, call: Call, first_choice: Option<&LaunchOption>) -> Option<ProviderError> {
        let scope = match first_choice {
            Some(option) if self.scope() == OfferingScope::default() => {
                OfferingScope::single(&option.instance_type.name, &option.offering)
            }
            _ => self.scope(),
        };
        let kind = match self.error? {
            Failure::SoldOut => ErrorKind::sold_out(scope),
            Failure::Quota => ErrorKind::quota(scope),
            Failure::Throttled => ErrorKind::Throttled,
            Failure::BadConfiguration => ErrorKind::BadConfiguration,
            Failure::NotAuthorized => ErrorKind::NotAuthorized,
            Failure::Unreachable => ErrorKind::Unreachable(Step::Connect),
            Failure::Transient => ErrorKind::Transient,
            Failure::LostReply => ErrorKind::OutcomeUnknown,
        };
        let message = format!("injected fault: {} on {call:?}", kind.name());
        Some(ProviderError::new(kind, message))
    }
}

/// The faults in force. Clones share them, so a test can change them while a controller runs.
#[derive(Clone)]
pub struct Faults(Arc<Mutex<Rules>>);

struct Rules {
    /// Each with the number of calls that it has hit.
    faults: Vec<(Fault, u32)>,
    random: ChaCha8Rng,
}

impl Faults {
    /// No faults yet. `seed` decides which calls a probability hits.
    pub fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(Rules { faults: Vec::new(), random: ChaCha8Rng::seed_from_u64(seed) })))
    }

    /// Replaces the faults. One that was already in force keeps its count of hits.
    pub fn set(&self, faults: impl IntoIterator<Item = Fault>) {
        let mut rules = self.0.lock();
        let mut old = std::mem::take(&mut rules.faults);
        let carry_over = |fault| match old.iter().position(|(known, _)| *known == fault) {
            Some(index) => old.remove(index),
            None => (fault, 0),
        };
        rules.faults = faults.into_iter().map(carry_over).collect();
    }

    /// The sum of the latencies that hit this call, and the first error.
    fn draw(
        &self,
        call: Call,
        first_choice: Option<&LaunchOption>,
    ) -> (SignedDuration, Option<ProviderError>) {
        let Rules { faults, random } = &mut *self.0.lock();
        let (mut latency, mut error) = (SignedDuration::ZERO, None);
        for (fault, hits) in faults {
            if fault.matches(call, first_choice)
                && (error.is_none() || fault.error.is_none())
                && fault.times.is_none_or(|times| *hits < times)
                && fault.probability.is_none_or(|probability| random.random::<f64>() < probability)
            {
                *hits = hits.saturating_add(1);
                latency = latency.saturating_add(fault.latency.unwrap_or_default());
                error = error.or_else(|| fault.error(call, first_choice));
            }
        }
        (latency, error)
    }
}

/// A provider with faults in front of it.
pub struct Faulty<P> {
    provider: P,
    faults: Faults,
    file: Option<PathBuf>,
    first_choices: Mutex<VecDeque<(Value, LaunchOption)>>,
    /// Verdicts that were given in the provider's place, which replays must get too.
    refusals: Mutex<BTreeMap<LaunchToken, ProviderError>>,
}

impl<P: CloudProvider> Faulty<P> {
    pub fn new(provider: P, faults: Faults) -> Self {
        Self { provider, faults, file: None, first_choices: Mutex::default(), refusals: Mutex::default() }
    }

    /// Follows the file that [`FAULTS_VARIABLE`] names, which is read again at every call.
    /// Without the variable, every call goes straight through.
    pub fn from_env(provider: P) -> Self {
        Self {
            file: std::env::var_os(FAULTS_VARIABLE).map(PathBuf::from),
            ..Self::new(provider, Faults::new(0))
        }
    }

    /// Waits out the call's latency and returns its error, if it gets one.
    async fn hit(
        &self,
        call: Call,
        first_choice: Option<&LaunchOption>,
    ) -> Result<Option<ProviderError>, ProviderError> {
        if let Some(path) = &self.file {
            let faults =
                std::fs::read(path).and_then(|json| Ok(serde_json::from_slice::<Vec<Fault>>(&json)?));
            self.faults.set(faults.map_err(|error| {
                let message = format!("{FAULTS_VARIABLE}: {}: {error}", path.display());
                ProviderError::new(ErrorKind::BadConfiguration, message)
            })?);
        }
        let (latency, error) = self.faults.draw(call, first_choice);
        if latency.is_positive() {
            tokio::time::sleep(latency.unsigned_abs()).await;
        }
        Ok(error)
    }

    async fn through<T>(
        &self,
        call: Call,
        inner: impl Future<Output = Result<T, ProviderError>>,
    ) -> Result<T, ProviderError> {
        finish(self.hit(call, None).await?, inner).await
    }
}

async fn finish<T>(
    error: Option<ProviderError>,
    inner: impl Future<Output = Result<T, ProviderError>>,
) -> Result<T, ProviderError> {
    let Some(error) = error else { return inner.await };
    if error.kind == ErrorKind::OutcomeUnknown {
        let _ = inner.await;
    }
    Err(error)
}

#[async_trait]
impl<P: CloudProvider> CloudProvider for Faulty<P> {
    fn info(&self) -> &ProviderInfo {
        self.provider.info()
    }

    async fn check(&self) -> Result<(), ProviderError> {
        self.through(Call::Check, self.provider.check()).await
    }

    async fn resolve(&self, class: &NodeClass, cluster: &ClusterFacts) -> Result<Resolution, ProviderError> {
        self.through(Call::Resolve, self.provider.resolve(class, cluster)).await
    }

    async fn prepare(&self, class: &ResolvedClass, request: &LaunchRequest) -> Result<Value, ProviderError> {
        let parameters = self.through(Call::Prepare, self.provider.prepare(class, request)).await?;
        if let Some(option) = request.options.first() {
            let mut first_choices = self.first_choices.lock();
            first_choices.truncate(REMEMBERED_LAUNCHES - 1);
            first_choices.push_front((parameters.clone(), option.clone()));
        }
        Ok(parameters)
    }

    async fn launch(&self, attempt: &LaunchAttempt) -> Result<LaunchOutcome, ProviderError> {
        if let Some(refusal) = self.refusals.lock().get(&attempt.token) {
            return Ok(LaunchOutcome::refused(refusal.clone()));
        }
        // An earlier call may have started instances, so a replay never runs out of room.
        let first_choice = (self.first_choices.lock().iter())
            .find(|(parameters, _)| !attempt.replay && *parameters == attempt.parameters)
            .map(|(_, option)| option.clone());
        match self.hit(Call::Launch, first_choice.as_ref()).await? {
            Some(error) if !attempt.replay && is_refusal(&error.kind) => {
                self.refusals.lock().insert(attempt.token.clone(), error.clone());
                Ok(LaunchOutcome::refused(error))
            }
            error => finish(error, self.provider.launch(attempt)).await,
        }
    }

    async fn get(&self, id: &ProviderId) -> Result<Option<Instance>, ProviderError> {
        self.through(Call::Get, self.provider.get(id)).await
    }

    async fn list(&self) -> Result<Vec<Instance>, ProviderError> {
        self.through(Call::List, self.provider.list()).await
    }

    async fn terminate(&self, id: &ProviderId) -> Result<Termination, ProviderError> {
        self.through(Call::Terminate, self.provider.terminate(id)).await
    }

    fn drift(&self, class: &ResolvedClass, instance: &Instance) -> Option<Drift> {
        self.provider.drift(class, instance)
    }

    async fn name_instance(&self, id: &ProviderId, claim: &str, node: &str) -> Result<(), ProviderError> {
        self.through(Call::NameInstance, self.provider.name_instance(id, claim, node)).await
    }

    async fn interruptions(&self) -> Result<Vec<Interruption>, ProviderError> {
        self.through(Call::Interruptions, self.provider.interruptions()).await
    }

    async fn acknowledge(&self, interruption: &Interruption) -> Result<(), ProviderError> {
        self.through(Call::Acknowledge, self.provider.acknowledge(interruption)).await
    }

    async fn release(&self, class: &NodeClass) -> Result<(), ProviderError> {
        self.through(Call::Release, self.provider.release(class)).await
    }

    async fn sweep(&self, classes: &[NodeClass], unsettled: &[LaunchAttempt]) -> Result<(), ProviderError> {
        self.through(Call::Sweep, self.provider.sweep(classes, unsettled)).await
    }

    fn metrics(&self) -> String {
        self.provider.metrics()
    }
}

/// Whether a cloud that answers a first launch this way has surely started nothing.
fn is_refusal(kind: &ErrorKind) -> bool {
    matches!(
        kind,
        ErrorKind::SoldOut(_) | ErrorKind::Quota(_) | ErrorKind::BadConfiguration | ErrorKind::NotAuthorized
    )
}
