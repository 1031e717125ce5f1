//! The way to the cloud: DNS, then credentials, then a call that needs a permission.

use tenon_provider_api::{CloudProvider, ErrorKind, ProviderError, Step};

use super::{Check, Finding, Status};

const STEPS: [(Check, &str); 2] =
    [(Check::Dns, "the cloud's host names resolve"), (Check::Credentials, "found, and accepted")];

pub async fn examine(provider: Option<Result<&dyn CloudProvider, ProviderError>>) -> Vec<Finding> {
    let Some(provider) = provider else {
        let skipped =
            Check::CloudAccess.found(Status::Skipped, "DNS, credentials and permissions were not tried");
        return vec![skipped.advise(
            "Run `tenon doctor` in the controller's pod with `kubectl exec`, or set CLUSTER_NAME to try them from here.",
        )];
    };
    let listed = async {
        let provider = provider?;
        provider.check().await?;
        provider.list().await
    };
    findings(listed.await.map(|instances| instances.len()))
}

/// The provider's messages already say what to check.
fn findings(instances: Result<usize, ProviderError>) -> Vec<Finding> {
    let (passed, last) = match instances {
        Ok(count) => (2, Check::CloudAccess.found(Status::Ok, format!("instances of this cluster: {count}"))),
        Err(error) => {
            let (passed, check) = match error.kind {
                ErrorKind::Unreachable(Step::Dns) => (0, Check::Dns),
                ErrorKind::Unreachable(Step::Credentials) => (0, Check::Credentials),
                ErrorKind::Unreachable(_) => (1, Check::CloudAccess),
                ErrorKind::NotAuthorized => (2, Check::CloudAccess),
                _ => (0, Check::CloudAccess),
            };
            (passed, check.found(Status::Failed, error.message))
        }
    };
    STEPS
        .iter()
        .take(passed)
        .map(|(check, message)| check.found(Status::Ok, *message))
        .chain([last])
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_steps_that_were_seen_to_work_pass() {
        let outcome = |kind| -> Vec<_> {
            let found = findings(Err(ProviderError::new(kind, "why")));
            found.into_iter().map(|finding| (finding.check, finding.status)).collect()
        };
        assert_eq!(outcome(ErrorKind::Unreachable(Step::Dns)), [(Check::Dns, Status::Failed)]);
        assert_eq!(
            outcome(ErrorKind::Unreachable(Step::Credentials)),
            [(Check::Credentials, Status::Failed)]
        );
        assert_eq!(
            outcome(ErrorKind::Unreachable(Step::Tls)),
            [(Check::Dns, Status::Ok), (Check::CloudAccess, Status::Failed)]
        );
        assert_eq!(
            outcome(ErrorKind::NotAuthorized),
            [
                (Check::Dns, Status::Ok),
                (Check::Credentials, Status::Ok),
                (Check::CloudAccess, Status::Failed)
            ]
        );
    }
}
