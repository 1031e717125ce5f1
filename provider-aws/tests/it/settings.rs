use std::time::Duration;

use clap::{Args, Command, FromArgMatches};
use tenon_provider_api::Clock;
use tenon_provider_aws::{AwsProvider, Environment, Options, Route};

use crate::rig::{assert_mentions, keys};

/// Reads flags alone, whatever variables the test runs with.
fn parse(flags: &str) -> Result<Options, clap::Error> {
    let command = Options::augment_args(Command::new("tenon")).mut_args(|arg| arg.env(None));
    Options::from_arg_matches(&command.try_get_matches_from(["tenon"].into_iter().chain(flags.split(' ')))?)
}

#[test]
fn flags_are_read_as_go_reads_them() {
    assert_eq!(
        format!("{:?}", parse("--cluster-name=a").unwrap()),
        format!("{:?}", Options::for_cluster("a"))
    );
    let options =
        parse("--isolated-vpc --cluster-name a --disable-dry-run=false --ami-refresh-interval=1h30m0s")
            .unwrap();
    assert!(options.isolated_vpc && !options.disable_dry_run);
    assert_eq!(options.ami_refresh_interval, Duration::from_mins(90));
    assert_mentions(
        &parse("--cluster-name=a --subnet-refresh-interval=30s").unwrap_err().to_string(),
        &["at least 1m"],
    );
}

#[tokio::test]
async fn a_setting_that_cannot_work_is_named() {
    let build = |flags: &str, region: &str| {
        let route = Route::in_process(|_| async { panic!("a constructor calls nothing") });
        let environment =
            Environment { region: region.into(), identity: keys(), clock: Clock::system(), route };
        AwsProvider::with_environment(parse(flags).unwrap(), environment).err().map(|error| error.message)
    };
    assert_eq!(
        build("--cluster-name=a --cluster-endpoint= --cluster-ca-bundle= --interruption-queue=", "us-east-1"),
        None
    );
    for (flags, setting) in [
        ("--cluster-name=", "CLUSTER_NAME"),
        ("--cluster-name=prod*", "CLUSTER_NAME"),
        ("--cluster-name=a --cluster-endpoint=api.example.com", "CLUSTER_ENDPOINT"),
        ("--cluster-name=a --cluster-ca-bundle=-----BEGIN", "CLUSTER_CA_BUNDLE"),
        ("--cluster-name=a --vm-memory-overhead-percent=7.5", "VM_MEMORY_OVERHEAD_PERCENT"),
        ("--cluster-name=a --vm-memory-overhead-percent=NaN", "VM_MEMORY_OVERHEAD_PERCENT"),
    ] {
        assert_mentions(&build(flags, "us-east-1").unwrap(), &[setting]);
    }
    assert_mentions(&build("--cluster-name=a", "").unwrap(), &["AWS_REGION"]);
}
