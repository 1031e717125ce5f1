//! What every check needs: a provider, attempts to launch, and the cloud's own count.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::{Rig, Trouble, Verdict};
use crate::{
    CapacityType, CloudProvider, Instance, LaunchAttempt, LaunchOption, LaunchOutcome, LaunchRequest,
    LaunchToken, NodeClass, ProviderError, ProviderId, ResolvedClass, Resources, Taint, Termination, labels,
    resources,
};

/// `Err` ends a check early, as broken or skipped.
pub(super) type Check<T = ()> = Result<T, Verdict>;

macro_rules! ensure {
    ($holds:expr, $($how:tt)+) => {
        let holds: bool = $holds;
        if !holds {
            return Err($crate::conformance::Verdict::Broken(format!($($how)+)));
        }
    };
}
pub(super) use ensure;

pub(super) fn broken(how: impl Into<String>) -> Verdict {
    Verdict::Broken(how.into())
}

pub(super) fn skipped(why: impl Into<String>) -> Verdict {
    Verdict::Skipped(why.into())
}

/// The value of a call that has no reason to fail.
pub(super) fn answer<T>(call: &str, result: Result<T, ProviderError>) -> Check<T> {
    result.map_err(|error| broken(format!("`{call}` failed on a healthy cloud: {}: {error}", error.reason)))
}

pub(super) fn ids(instances: &[Instance]) -> BTreeSet<&str> {
    instances.iter().map(|instance| instance.id.short()).collect()
}

/// The attempt as a later process reads it from a claim.
pub(super) fn replay(attempt: &LaunchAttempt) -> LaunchAttempt {
    LaunchAttempt { replay: true, ..attempt.clone() }
}

/// The one instance of a launch that has no reason to fail.
pub(super) fn only_instance(result: Result<LaunchOutcome, ProviderError>) -> Check<Instance> {
    let LaunchOutcome { mut instances, failures } = answer("launch", result)?;
    let count = instances.len();
    let instance = instances.pop().filter(|_| count == 1);
    instance
        .ok_or_else(|| broken(format!("a launch of one gave {count} instances, and failures {failures:?}")))
}

pub(super) struct Bench<'a> {
    pub rig: &'a dyn Rig,
    pub provider: Arc<dyn CloudProvider>,
    /// What was alive before the check.
    before: BTreeSet<String>,
    tokens: Mutex<Vec<LaunchToken>>,
}

impl<'a> Bench<'a> {
    pub async fn new(rig: &'a dyn Rig) -> Self {
        let before = rig.alive().await.into_iter().collect();
        Self { rig, provider: rig.provider().await, before, tokens: Mutex::default() }
    }

    pub async fn resolve(&self, provider: &dyn CloudProvider, class: &NodeClass) -> Check<ResolvedClass> {
        let resolution = answer("resolve", provider.resolve(class, &self.rig.cluster()).await)?;
        let problem = resolution.conditions.iter().find_map(|condition| condition.problem.as_ref());
        if let Some(problem) = problem {
            return Err(broken(format!("the rig's class is not ready: {}", problem.message)));
        }
        resolution.class.ok_or_else(|| broken("a class whose conditions are all true has no `class`"))
    }

    pub async fn class(&self) -> Check<ResolvedClass> {
        self.resolve(&*self.provider, &self.rig.class()).await
    }

    /// The available offerings of one capacity type, on demand if there are any, cheapest first.
    pub fn options(class: &ResolvedClass) -> Check<Vec<LaunchOption>> {
        let mut all = CapacityType::ALL.into_iter().rev().map(|kind| Self::options_of(class, kind));
        all.find(|options| !options.is_empty())
            .ok_or_else(|| broken("the rig's class has no available offering"))
    }

    pub fn options_of(class: &ResolvedClass, capacity_type: CapacityType) -> Vec<LaunchOption> {
        let mut options = Vec::new();
        for instance_type in &class.instance_types {
            let offerings = instance_type.offerings.iter();
            options.extend(
                offerings
                    .filter(|offering| offering.is_available() && offering.capacity_type == capacity_type)
                    .map(|offering| LaunchOption {
                        instance_type: instance_type.clone(),
                        offering: offering.clone(),
                    }),
            );
        }
        options.sort_by_key(|option| option.offering.price);
        options.truncate(12);
        options
    }

    /// An attempt with a new token, as the core would record it.
    pub async fn prepare(
        &self,
        class: &ResolvedClass,
        options: &[LaunchOption],
        count: u32,
    ) -> Check<LaunchAttempt> {
        let class_label = self.provider.info().node_class.label();
        let mut labels =
            labels::from_pairs([(labels::NODE_POOL, "conformance"), (&*class_label, &*class.name)]);
        let choices = class.label_choices.iter();
        labels
            .extend(choices.filter_map(|choice| Some((choice.key.clone(), choice.values.first()?.clone()))));
        let request = LaunchRequest {
            node_pool: "conformance".into(),
            count,
            options: options.to_vec(),
            labels,
            taints: vec![Taint::UNREGISTERED],
            requests: Resources::from_iter([(resources::PODS, 1)]),
            custom_prices: false,
        };
        let parameters = answer("prepare", self.provider.prepare(class, &request).await)?;
        // A real cloud remembers the tokens of earlier runs.
        let token = LaunchToken(format!("conformance-{:016x}", RandomState::new().hash_one(0)).into());
        self.tokens.lock().push(token.clone());
        Ok(LaunchAttempt { token, count, recorded_at: self.rig.clock().now(), parameters, replay: false })
    }

    /// An attempt at one cheap instance.
    pub async fn attempt(&self) -> Check<LaunchAttempt> {
        let class = self.class().await?;
        self.prepare(&class, &Self::options(&class)?, 1).await
    }

    /// Launches one cheap instance, and waits until the cloud runs it.
    pub async fn launch(&self) -> Check<(LaunchAttempt, Instance)> {
        let attempt = self.attempt().await?;
        let instance = only_instance(self.provider.launch(&attempt).await)?;
        let mut wait = Wait::up_to(self.rig.patience());
        while !self.rig.alive().await.iter().any(|name| name == instance.id.short()) {
            ensure!(wait.again().await, "the cloud never runs {}, which `launch` returned", instance.id);
        }
        Ok((attempt, instance))
    }

    /// Replays `attempt` as the core does, until it has a verdict.
    pub async fn settle(&self, attempt: &LaunchAttempt) -> Result<LaunchOutcome, ProviderError> {
        self.settle_on(&*self.provider, attempt).await
    }

    pub async fn settle_on(
        &self,
        provider: &dyn CloudProvider,
        attempt: &LaunchAttempt,
    ) -> Result<LaunchOutcome, ProviderError> {
        let attempt = replay(attempt);
        let mut wait = Wait::up_to(self.rig.patience());
        loop {
            let result = provider.launch(&attempt).await;
            if result.is_ok() || !wait.again().await {
                return result;
            }
        }
    }

    /// Waits until the instances that this check started, by the cloud's records, are `expected`.
    pub async fn expect_alive(&self, expected: &[Instance], after: &str) -> Check {
        let expected = ids(expected);
        let mut wait = Wait::up_to(self.rig.patience());
        loop {
            let alive = self.rig.alive().await;
            let started: BTreeSet<_> =
                alive.iter().filter(|name| !self.before.contains(*name)).map(String::as_str).collect();
            if started == expected {
                return Ok(());
            }
            ensure!(
                wait.again().await,
                "after {after} the cloud runs {started:?} and should run {expected:?}"
            );
        }
    }

    /// Waits out the lag that the provider declares, until `get` finds `id`.
    pub async fn visible(&self, provider: &dyn CloudProvider, id: &ProviderId) -> Check<Instance> {
        let mut wait = Wait::up_to(provider.info().listing_lag);
        loop {
            if let Some(instance) = answer("get", provider.get(id).await)? {
                return Ok(instance);
            }
            ensure!(wait.again().await, "`get` does not find {id} once `listing_lag` has passed");
        }
    }

    pub async fn terminate(&self, id: &ProviderId) -> Check {
        // To the core, too, an instance that is too new to be seen is not yet gone.
        let _ = self.visible(&*self.provider, id).await;
        let mut wait = Wait::up_to(self.rig.patience());
        while answer("terminate", self.provider.terminate(id).await)? != Termination::Gone {
            ensure!(wait.again().await, "`terminate` never says that {id} is gone");
        }
        Ok(())
    }

    pub async fn cause(&self, trouble: Trouble) -> Check {
        let caused = self.rig.cause(trouble).await;
        if caused { Ok(()) } else { Err(skipped(format!("the rig cannot cause `Trouble::{trouble:?}`"))) }
    }

    /// Terminates what this check launched, as far as the provider can.
    pub async fn clean_up(&self) {
        self.rig.heal().await;
        let mut wait = Wait::up_to(self.provider.info().listing_lag);
        loop {
            for instance in self.provider.list().await.unwrap_or_default() {
                if instance.token.as_ref().is_some_and(|token| self.tokens.lock().contains(token)) {
                    let _ = self.terminate(&instance.id).await;
                }
            }
            let clean = self.rig.alive().await.iter().all(|name| self.before.contains(name));
            if clean || !wait.again().await {
                return;
            }
        }
    }
}

/// Paces a loop that waits for something.
pub(super) struct Wait {
    deadline: Instant,
    pause: Duration,
}

impl Wait {
    pub fn up_to(limit: Duration) -> Self {
        Self { deadline: Instant::now() + limit, pause: Duration::from_millis(10) }
    }

    /// Pauses and returns true, unless the time is up.
    pub async fn again(&mut self) -> bool {
        if Instant::now() >= self.deadline {
            return false;
        }
        sleep(self.pause).await;
        self.pause = (self.pause * 2).min(Duration::from_secs(1));
        true
    }
}
