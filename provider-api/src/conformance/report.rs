//! The duties, and what the suite found.

use std::fmt;

macro_rules! duties {
    ($($name:ident: $rule:literal,)*) => {
        /// One promise that the core relies on.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Duty {
            $(#[doc = $rule] $name,)*
        }

        impl Duty {
            pub const ALL: [Self; [$($rule),*].len()] = [$(Self::$name),*];

            /// The duty in one sentence.
            pub fn rule(self) -> &'static str {
                match self {
                    $(Self::$name => $rule,)*
                }
            }
        }
    };
}

duties! {
    Description: "`info` agrees with the node class's definition, which has room for a status.",
    Catalog: "Types and offerings are distinct, have room for pods and carry only declared labels.",
    StableDigests: "Every process gives one class the same hash and fingerprint.",
    BrokenClass: "A class that cannot work resolves to a false condition that says why.",
    NoSideEffects: "`check`, `resolve` and `prepare` start nothing, and parameters are small enough to store.",
    Request: "A launch starts what was asked for, and each instance carries its offering's labels and its token.",
    RepeatedLaunch: "A token that is sent again starts nothing, and gets the same instances.",
    ConcurrentLaunch: "Calls at the same time start one instance for each token.",
    LaunchAfterRestart: "A new process launches and replays a stored attempt without resolving its class.",
    LostReply: "A launch whose reply is lost is not reported as refused, and its replay finds the instance.",
    Cancellation: "A launch may be dropped at any point and replayed.",
    SpentToken: "A token whose instance is terminated starts no other.",
    Listing: "`list` and `get` find every owned instance, from any process.",
    Ownership: "Instances of others are never listed, returned or terminated.",
    Termination: "`terminate` can be repeated, and says `Gone` only when the instance is.",
    FreshIds: "An id is never used again, so a late `terminate` harms nothing.",
    Housekeeping: "`name_instance`, `sweep` and `release` can be repeated, and spare what is in use.",
    SoldOut: "A lack of capacity is a verdict that names the offerings.",
    Quota: "A used-up quota is a verdict that names the offerings.",
    Throttled: "Throttling is reported as such.",
    NotAuthorized: "A missing permission is reported as such.",
    Unreachable: "An unreachable cloud is an error within four seconds, never an empty answer.",
    RefusedReplay: "A replay that the cloud refuses never disowns the instance of an earlier call.",
    Drift: "A new instance has not drifted, and an outdated one has.",
    Interruptions: "News of an instance arrives and can be acknowledged.",
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Kept,
    /// With what the provider did.
    Broken(String),
    /// With the ability that the provider or its rig lacks.
    Skipped(String),
}

/// A verdict on each duty. Displays as a list for people.
#[derive(Clone, Debug)]
#[must_use = "call `assert_passed`"]
pub struct Report {
    pub verdicts: Vec<(Duty, Verdict)>,
}

impl Report {
    pub fn broken(&self) -> Vec<Duty> {
        self.duties(|verdict| matches!(verdict, Verdict::Broken(_)))
    }

    pub fn skipped(&self) -> Vec<Duty> {
        self.duties(|verdict| matches!(verdict, Verdict::Skipped(_)))
    }

    /// Prints the report.
    ///
    /// # Panics
    ///
    /// If a duty was broken.
    #[track_caller]
    pub fn assert_passed(&self) {
        assert!(self.broken().is_empty(), "the provider breaks its contract\n\n{self}");
        println!("{self}");
    }

    fn duties(&self, wanted: fn(&Verdict) -> bool) -> Vec<Duty> {
        self.verdicts.iter().filter(|(_, verdict)| wanted(verdict)).map(|(duty, _)| *duty).collect()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (duty, verdict) in &self.verdicts {
            match verdict {
                Verdict::Kept => writeln!(f, "kept     {duty:?}")?,
                Verdict::Skipped(why) => writeln!(f, "skipped  {duty:?}: {why}")?,
                Verdict::Broken(how) => {
                    writeln!(f, "BROKEN   {duty:?}: {}\n         But {how}.", duty.rule())?
                }
            }
        }
        let (broken, skipped) = (self.broken().len(), self.skipped().len());
        write!(f, "{} kept, {broken} broken, {skipped} skipped", self.verdicts.len() - broken - skipped)
    }
}
