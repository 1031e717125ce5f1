use std::sync::Arc;

use tenon_provider_api::conformance::{self, Duty, Rig, Verdict};
use tenon_provider_api::{CloudProvider, NodeClass, async_trait};

use crate::cloud::{Cloud, Flaw};

const FLAWS: [(Flaw, Duty); 33] = [
    (Flaw::NoStatusSubresource, Duty::Description),
    (Flaw::AllocatesMoreThanItHas, Duty::Catalog),
    (Flaw::UndeclaredLabel, Duty::Catalog),
    (Flaw::HashesPerProcess, Duty::StableDigests),
    (Flaw::BadClassIsAnError, Duty::BrokenClass),
    (Flaw::PanicsOnABadSpec, Duty::BrokenClass),
    (Flaw::PrepareLaunches, Duty::NoSideEffects),
    (Flaw::PicksItsOwnType, Duty::Request),
    (Flaw::DropsOfferingLabels, Duty::Request),
    (Flaw::IgnoresTokens, Duty::RepeatedLaunch),
    (Flaw::ChecksThenActs, Duty::ConcurrentLaunch),
    (Flaw::KeepsTokensInMemory, Duty::LaunchAfterRestart),
    (Flaw::CallsALostReplyARefusal, Duty::LostReply),
    (Flaw::RecordsTheTokenLast, Duty::Cancellation),
    (Flaw::ForgetsTokensOnTermination, Duty::SpentToken),
    (Flaw::ListsOnePage, Duty::Listing),
    (Flaw::ListsStrangers, Duty::Ownership),
    (Flaw::TerminatesStrangers, Duty::Ownership),
    (Flaw::SaysGoneAtOnce, Duty::Termination),
    (Flaw::FailsOnASecondTermination, Duty::Termination),
    (Flaw::ReusesIds, Duty::FreshIds),
    (Flaw::SweepsInstances, Duty::Housekeeping),
    (Flaw::SoldOutIsAnError, Duty::SoldOut),
    (Flaw::SoldOutNamesOtherOfferings, Duty::SoldOut),
    (Flaw::QuotaIsTransient, Duty::Quota),
    (Flaw::ThrottlingIsSoldOut, Duty::Throttled),
    (Flaw::DenialIsTransient, Duty::NotAuthorized),
    (Flaw::ListsNothingWhenUnreachable, Duty::Unreachable),
    (Flaw::HangsWhenUnreachable, Duty::Unreachable),
    (Flaw::RefusesReplays, Duty::RefusedReplay),
    (Flaw::AlwaysDrifted, Duty::Drift),
    (Flaw::NeverDrifted, Duty::Drift),
    (Flaw::NewsNamesTheWrongInstance, Duty::Interruptions),
];

#[tokio::test(start_paused = true)]
async fn a_sound_provider_keeps_every_duty_and_leaves_nothing_running() {
    let cloud = Cloud::default();
    let report = conformance::run(&cloud).await;
    report.assert_passed();
    assert_eq!(report.skipped(), []);
    assert_eq!(cloud.alive().await, ["stranger"]);
}

#[tokio::test(start_paused = true)]
async fn each_flaw_breaks_its_duty() {
    for (flaw, duty) in FLAWS {
        let report = conformance::run(&Cloud::with_flaw(flaw)).await;
        assert!(report.broken().contains(&duty), "{flaw:?} passes {duty:?}:\n{report}");
        assert!(report.to_string().contains(&format!("BROKEN   {duty:?}: {}", duty.rule())));
    }
}

#[test]
fn every_duty_has_a_provider_that_breaks_it() {
    for duty in Duty::ALL {
        assert!(FLAWS.iter().any(|(_, broken)| *broken == duty), "{duty:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn what_a_rig_cannot_do_is_reported_as_skipped() {
    struct Plain(Cloud);

    #[async_trait]
    impl Rig for Plain {
        async fn provider(&self) -> Arc<dyn CloudProvider> {
            self.0.provider().await
        }

        fn class(&self) -> NodeClass {
            self.0.class()
        }

        fn broken_class(&self) -> NodeClass {
            self.0.broken_class()
        }

        async fn alive(&self) -> Vec<String> {
            self.0.alive().await
        }
    }

    let report = conformance::run(&Plain(Cloud::default())).await;
    report.assert_passed();
    assert_eq!(report.skipped().len(), 10, "{report}");
    let why = Verdict::Skipped("the rig cannot cause `Trouble::Quota`".into());
    assert!(report.verdicts.contains(&(Duty::Quota, why)));
}
