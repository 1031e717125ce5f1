//! Carries out the engine's effects, each under a deadline and only while this process leads.

use std::sync::Arc;
use std::time::Duration;

use futures::future::{join_all, try_join_all};
use tenon_provider_api::{CloudProvider, ClusterFacts, ErrorKind, LaunchAttempt, ProviderError};
use tokio::time::{Instant, timeout};

use super::api_server::ApiServer;
use super::election::Leadership;
use super::health::Health;
use super::pacer::Pacer;
use crate::engine::{Bindings, Bound, Call, Effect, Failure, Reply};
use crate::state::Kind;

/// A backstop. Providers set their own, shorter deadlines, and name the step that missed them.
const PROVIDER_DEADLINE: Duration = Duration::from_mins(2);

pub struct Executor {
    pub api: ApiServer,
    pub provider: Arc<dyn CloudProvider>,
    pub leadership: Arc<Leadership>,
    pub health: Arc<Health>,
    pub pacer: Pacer,
    pub ca_bundle: Option<String>,
    /// A simulation thinks on its one thread, so that a seed replays.
    pub thinks_in_place: bool,
}

impl Executor {
    pub async fn perform(&self, effect: Effect, is_routine: bool) -> Result<Reply, Failure> {
        if matches!(effect, Effect::Api(_)) {
            if is_routine { self.pacer.take_giving_way().await } else { self.pacer.take().await }
        }
        self.leadership.term().ok_or_else(|| Failure::Internal("the lease has run out".into()))?;
        Ok(match effect {
            Effect::Api(request) => {
                let (kind, key) = (request.kind, request.key.clone());
                Reply::Api { kind, key, object: self.api.send(request).await? }
            }
            Effect::Read(reads) => {
                let answers = reads.into_iter().map(|read| async {
                    self.pacer.take().await;
                    self.api.read(&read).await.map(|found| (read, found))
                });
                Reply::Read(try_join_all(answers).await?)
            }
            Effect::Bind(steps) => Reply::Bound(self.bind(steps).await),
            Effect::ReadFacts => {
                let dns = self.api.get(Kind::Service, "kube-system/kube-dns").await;
                // Only a cluster that refuses to say has no answer; a failed read would change user data.
                let dns =
                    dns.or_else(
                        |error| if error.is_forbidden() { Ok(Default::default()) } else { Err(error) },
                    )?;
                Reply::Facts(ClusterFacts {
                    kubernetes_version: self.api.minor_version().await?,
                    ca_bundle: self.ca_bundle.clone(),
                    dns_address: dns["spec"]["clusterIP"].as_str().map(str::to_owned),
                })
            }
            Effect::Cloud(call) => self.call_provider(call).await?,
            Effect::Think(question) if self.thinks_in_place => Reply::Answer(question.answer()),
            Effect::Think(question) => {
                let answer = tokio::task::spawn_blocking(|| question.answer()).await;
                Reply::Answer(answer.map_err(|error| Failure::Internal(error.to_string()))?)
            }
        })
    }

    async fn bind(&self, steps: Bindings) -> Vec<Bound> {
        let (mut results, mut goes_on) = (Vec::new(), true);
        for step in steps {
            let send = |binding| async move {
                if goes_on {
                    self.pacer.take().await;
                }
                let may_send = goes_on && self.leadership.term().is_some();
                let result = if may_send { Some(self.api.bind(&binding).await) } else { None };
                (binding, result)
            };
            let bound = join_all(step.into_iter().map(send)).await;
            goes_on = bound.iter().all(|(_, result)| matches!(result, Some(Ok(()))));
            results.extend(bound);
        }
        results
    }

    async fn call_provider(&self, call: Call) -> Result<Reply, ProviderError> {
        let (method, started, is_long_poll) =
            (call.method(), Instant::now(), matches!(call, Call::Interruptions));
        let result = match timeout(PROVIDER_DEADLINE, dispatch(self.provider.as_ref(), call)).await {
            Ok(result) => result,
            Err(_) if is_long_poll => Ok(Reply::Interruptions(Vec::new())),
            Err(_) => Err(ProviderError::new(
                ErrorKind::OutcomeUnknown,
                format!("{method} gave no answer in {PROVIDER_DEADLINE:?}"),
            )),
        };
        self.api.metrics.provider_called(
            &self.api.provider.name,
            method,
            started.elapsed(),
            result.as_ref().err(),
        );
        if !is_long_poll
            && result.as_ref().is_err_and(|error| matches!(error.kind, ErrorKind::Unreachable(_)))
        {
            self.health.doubt_cloud();
        }
        result
    }
}

async fn dispatch(provider: &dyn CloudProvider, call: Call) -> Result<Reply, ProviderError> {
    Ok(match call {
        Call::Resolve(class, facts) => Reply::Resolved(Box::new(provider.resolve(&class, &facts).await?)),
        Call::Prepare(class, request) => {
            let parameters = provider.prepare(&class, &request).await?;
            if parameters.to_string().len() > LaunchAttempt::MAX_PARAMETER_BYTES {
                return Err(ProviderError::new(
                    ErrorKind::BadConfiguration,
                    "the launch's parameters are too large to record",
                ));
            }
            Reply::Prepared(parameters)
        }
        Call::Launch(attempt) => Reply::Launched(provider.launch(&attempt).await?),
        Call::Get(id) => Reply::Instance(provider.get(&id).await?),
        Call::List => Reply::Instances(provider.list().await?),
        Call::Terminate(id) => Reply::Termination(provider.terminate(&id).await?),
        Call::Interruptions => Reply::Interruptions(provider.interruptions().await?),
        Call::NameInstance { id, claim, node } => {
            provider.name_instance(&id, &claim, &node).await.map(|()| Reply::Done)?
        }
        Call::Acknowledge(news) => provider.acknowledge(&news).await.map(|()| Reply::Done)?,
        Call::Release(class) => provider.release(&class).await.map(|()| Reply::Done)?,
        Call::Sweep(classes, unsettled) => {
            provider.sweep(&classes, &unsettled).await.map(|()| Reply::Done)?
        }
    })
}
