use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tenon_provider_api::{CloudProvider, ClusterFacts, NodeClass};
use tenon_provider_fake::{Profile, Service};
use tokio::time::sleep;

use crate::rig::{Rig, assert_mentions, class, facts, m5_large, ready, terminate, world, yaml};

#[tokio::test(start_paused = true)]
async fn a_ready_class_has_karpenters_status_and_conditions() {
    let rig = Rig::new(
        "{subnets: [{id: subnet-1, zone: us-east-1a, zoneId: use1-az6}], securityGroups: [{id: sg-1,
          name: nodes}]}",
    );
    let resolution = rig.resolve(&class("{}")).await;
    let status = json!(resolution.status);
    assert_eq!(status["subnets"], json!([{"id": "subnet-1", "zone": "us-east-1a", "zoneID": "use1-az6"}]));
    assert_eq!(status["securityGroups"], json!([{"id": "sg-1", "name": "nodes"}]));
    assert!(status["instanceProfile"].as_str().unwrap().starts_with("tenon_"));
    let images = status["amis"].as_array().unwrap();
    let nvidia =
        images.iter().find(|image| image["name"].as_str().unwrap().contains("arm64-nvidia")).unwrap();
    let requirements = "[{key: kubernetes.io/arch, operator: In, values: [arm64]},
        {key: karpenter.k8s.aws/instance-gpu-count, operator: Exists}]";
    assert_eq!((images.len(), &nvidia["requirements"]), (5, &yaml(requirements)));
    let conditions: Vec<_> = resolution.conditions.iter().map(|condition| &*condition.name).collect();
    assert_eq!(
        conditions.join(" "),
        "SubnetsReady SecurityGroupsReady AMIsReady InstanceProfileReady PlacementGroupReady \
         CapacityReservationsReady ValidationSucceeded"
    );
    assert_eq!(resolution.notices, []);
}

#[tokio::test(start_paused = true)]
async fn the_first_false_condition_gives_the_true_cause() {
    let rig = Rig::new(
        "{roles: [{name: KarpenterNodeRole-tenon}, {name: controller, trusts: webIdentity}],
          instanceProfiles: [{name: bare}], securityGroups: [{name: tenon},
            {name: far, vpc: vpc-0far, tags: {}}]}",
    );
    let huge = format!("userData: {}", "x".repeat(16_000));
    let many_tags =
        json!({"tags": (0..46).map(|n| (n.to_string(), json!("v"))).collect::<serde_json::Map<_, _>>()})
            .to_string();
    for (patch, condition, reason, mention) in [
        (
            "subnetSelectorTerms: [{tags: {team: b}}]",
            "SubnetsReady",
            "SubnetsNotFound",
            r#"[{"tags":{"team":"b"}}]"#,
        ),
        ("subnetSelectorTerms: [{tags: {}}]", "SubnetsReady", "SubnetsNotFound", "subnetSelectorTerms"),
        (
            "securityGroupSelectorTerms: [{name: gone}]",
            "SecurityGroupsReady",
            "SecurityGroupsNotFound",
            "gone",
        ),
        ("{amiFamily: AL2023, amiSelectorTerms: [{id: ami-404}]}", "AMIsReady", "AMINotFound", "ami-404"),
        (
            "{amiFamily: AL2023, amiSelectorTerms: [{ssmParameter: /gone}]}",
            "AMIsReady",
            "AMINotFound",
            "/gone",
        ),
        ("amiSelectorTerms: [{alias: al2023@nonsense}]", "AMIsReady", "AMINotFound", "/aws/service/eks"),
        ("amiSelectorTerms: [{alias: al2@latest}]", "AMIsReady", "UnsupportedAlias", "al2023"),
        ("amiSelectorTerms: [{alias: windows2025@latest}]", "AMIsReady", "UnsupportedAlias", "1.35"),
        ("role: controller", "InstanceProfileReady", "RoleNotAssumable", "not the controller's"),
        (
            "role: typo",
            "InstanceProfileReady",
            "InstanceProfileCreationFailed",
            "iam:AddRoleToInstanceProfile",
        ),
        ("{role: null, instanceProfile: gone}", "InstanceProfileReady", "InstanceProfileNotFound", "gone"),
        ("{role: null, instanceProfile: bare}", "InstanceProfileReady", "InstanceProfileHasNoRole", "bare"),
        ("placementGroupSelector: {name: gone}", "PlacementGroupReady", "PlacementGroupNotFound", "gone"),
        (
            "securityGroupSelectorTerms: [{name: far}]",
            "ValidationSucceeded",
            "SecurityGroupSubnetVPCMismatch",
            "vpc-0far",
        ),
        ("tags: {'aws:x': z}", "ValidationSucceeded", "TagValidationFailed", "aws:x"),
        (&many_tags, "ValidationSucceeded", "TagValidationFailed", "46 tags"),
        (&huge, "ValidationSucceeded", "UserDataSizeLimitExceeded", "16384"),
        (
            "kubelet: {maxPod: 3}",
            "ValidationSucceeded",
            "InvalidKubeletConfiguration",
            "did you mean maxPods",
        ),
        (
            "kubelet: {evictionHard: {memory.available: lots}}",
            "ValidationSucceeded",
            "InvalidKubeletConfiguration",
            "lots",
        ),
        ("kubelet: {maxPods: many}", "ValidationSucceeded", "InvalidSpec", "spec.kubelet"),
        ("role: null", "ValidationSucceeded", "InvalidSpec", "exactly one"),
        (
            "{amiSelectorTerms: [{alias: bottlerocket@latest}], kubelet: {podPidsLimit: 9}}",
            "ValidationSucceeded",
            "UnsupportedKubeletConfiguration",
            "podPidsLimit",
        ),
    ] {
        let (name, problem) = rig.problem(patch).await;
        assert_eq!((&*name, &*problem.reason), (condition, reason), "{}", problem.message);
        assert_mentions(&problem.message, &[mention]);
    }
}

#[tokio::test(start_paused = true)]
async fn each_missing_permission_is_named_and_granting_it_is_enough() {
    for (permission, reason) in [
        ("ec2:DescribeSubnets", "Unauthorized"),
        ("ssm:GetParameter", "Unauthorized"),
        ("eks:DescribeCluster", "ClusterCIDRResolutionFailed"),
        ("iam:CreateInstanceProfile", "InstanceProfileCreationFailed"),
        ("iam:PassRole", "InstanceProfileCreationFailed"),
        ("ec2:CreateLaunchTemplate", "CreateLaunchTemplateAuthCheckFailed"),
        ("ec2:CreateFleet", "CreateFleetAuthCheckFailed"),
        ("ec2:RunInstances", "AuthCheckFailed"),
    ] {
        let rig = Rig::new(&format!(
            "policy: {{Statement: [{{Effect: Allow, NotAction: '{permission}', Resource: '*'}}]}}"
        ));
        let (_, problem) = rig.problem("{}").await;
        assert!(problem.reason.ends_with(reason), "{problem:?}");
        assert_mentions(&problem.message, &[permission]);
        rig.change_world("policy: null");
        sleep(Duration::from_secs(2)).await;
        rig.ready("{}").await;
    }
}

#[tokio::test(start_paused = true)]
async fn an_explicit_deny_of_the_trial_launch_does_not_stop_a_class() {
    let deny = "{Effect: Deny, Action: 'ec2:RunInstances', Resource: '*',
        Condition: {StringEquals: {'aws:RequestTag/karpenter.sh/nodepool': dry-run}}}";
    let rig =
        Rig::new(&format!("policy: {{Statement: [{{Effect: Allow, Action: '*', Resource: '*'}}, {deny}]}}"));
    let resolution = rig.resolve(&class("{}")).await;
    assert_eq!(resolution.notices[0].reason, "DryRunFailed");
    let class = ready(resolution);
    rig.launch_one(&class, &m5_large(&class)).await;
}

#[tokio::test(start_paused = true)]
async fn nulls_and_empties_as_terraform_writes_them_change_nothing() {
    let rig = Rig::new("{}");
    let clean = rig.resolve(&class("{}")).await;
    let mut noisy = class(
        "{userData: '', tags: {}, blockDeviceMappings: [], networkInterfaces: [], cpuOptions: {},
          context: '', amiFamily: AL2023,
          kubelet: {clusterDNS: [], evictionHard: {}}, metadataOptions: {httpTokens: required,
            httpPutResponseHopLimit: 1}}",
    );
    for path in [
        "/instanceProfile",
        "/kubelet/maxPods",
        "/kubelet/podPidsLimit",
        "/subnetSelectorTerms/0/id",
        "/tags/team",
    ] {
        let (parent, field) = path.rsplit_once('/').unwrap();
        noisy.spec.pointer_mut(parent).unwrap()[field] = Value::Null;
    }
    let noisy = rig.resolve(&noisy).await;
    assert_eq!(clean.status, noisy.status);
    let (clean, noisy) = (ready(clean), ready(noisy));
    assert_eq!((clean.spec_hash, clean.node_fingerprint), (noisy.spec_hash, noisy.node_fingerprint));
    assert_eq!(clean.instance_types, noisy.instance_types);
}

#[tokio::test(start_paused = true)]
async fn the_hash_follows_just_the_fields_that_replace_nodes() {
    let rig = Rig::new("{}");
    let hash = async |patch: &str| rig.ready(patch).await.spec_hash.unwrap();
    // If this value changes, an upgrade replaces every node, unless `spec_hash_version` changes too.
    let usual = hash("{}").await;
    assert_eq!(usual, "7336884147970999013");
    for same in [
        "ipPrefixCount: 1",
        "amiSelectorTerms: [{alias: al2023@v20250101}]",
        "securityGroupSelectorTerms: [{name: tenon}]",
    ] {
        assert_eq!(hash(same).await, usual, "{same}");
    }
    for different in [
        "userData: date",
        "tags: {a: ''}",
        "detailedMonitoring: false",
        "kubelet: {podPidsLimit: 9}",
        "amiFamily: Custom",
    ] {
        assert_ne!(hash(different).await, usual, "{different}");
    }
    let (one, two) = (
        "{deviceName: /dev/xvda, ebs: {volumeSize: 9Gi}}",
        "{deviceName: /dev/xvdb, ebs: {volumeSize: 8Gi}}",
    );
    assert_eq!(
        hash(&format!("blockDeviceMappings: [{one}, {two}]")).await,
        hash(&format!("blockDeviceMappings: [{two}, {one}]")).await
    );
    let rotated = ClusterFacts { ca_bundle: Some("bmV3".into()), ..facts() };
    assert_ne!(ready(rig.provider.resolve(&class("{}"), &rotated).await.unwrap()).spec_hash.unwrap(), usual);
}

#[tokio::test(start_paused = true)]
async fn images_are_chosen_as_karpenter_chooses_them() {
    let rig = Rig::new(
        "{parameters: {/team/image: ami-01}, images: [
          {id: ami-01, name: base-1, created: '2026-01-01T00:00:00Z', tags: {team: a}},
          {id: ami-02, name: base-2, created: '2026-02-01T00:00:00Z'},
          {id: ami-03, name: base-3, created: '2026-03-01T00:00:00Z', deprecated: '2026-04-01T00:00:00Z'},
          {id: ami-04, name: base-4, created: '2026-05-01T00:00:00Z', owner: '999999999999'},
          {id: ami-05, name: base-5, created: '2026-01-15T00:00:00Z', architecture: arm64}]}",
    );
    for (terms, wanted) in [
        ("{name: 'base-*'}", "ami-02 ami-05"),
        ("{name: 'base-*', owner: '999999999999'}", "ami-04"),
        ("{id: ami-03}", "ami-03"),
        ("{id: ami-03}, {tags: {team: '*'}}", "ami-01"),
        ("{ssmParameter: /team/image}, {id: ami-05}", "ami-05 ami-01"),
    ] {
        let status =
            rig.resolve(&class(&format!("{{amiFamily: AL2023, amiSelectorTerms: [{terms}]}}"))).await.status;
        let ids: Vec<_> =
            status["amis"].as_array().unwrap().iter().map(|image| image["id"].as_str().unwrap()).collect();
        assert_eq!(ids.join(" "), wanted, "{terms}");
    }
    let class = rig.ready("{amiFamily: AL2023, amiSelectorTerms: [{id: ami-01}]}").await;
    assert_mentions(
        class.instance_type("m6g.large").unwrap().offerings[0].unavailable.as_ref().unwrap(),
        &["no image"],
    );
}

#[tokio::test(start_paused = true)]
async fn classes_share_lookups_and_types_and_a_quiet_minute_costs_three_calls() {
    let rig = Rig::new("{}");
    let classes = ["a", "b", "c"]
        .map(|name| NodeClass { name: name.into(), ..class(&format!("tags: {{team: {name}}}")) });
    let resolve_all = async || {
        futures::future::join_all(classes.iter().map(async |class| ready(rig.resolve(class).await))).await
    };
    let first = resolve_all().await;
    assert_eq!(
        ["DescribeSubnets", "DescribeImages", "GetParameter"].map(|action| rig.calls(action)),
        [1, 1, 5]
    );

    sleep(Duration::from_mins(1)).await;
    let before = rig.cloud.calls().last().unwrap().sequence;
    let second = resolve_all().await;
    assert_eq!(rig.cloud.calls_since(before).iter().filter(|call| call.service != Service::Dns).count(), 3);
    assert!(
        first
            .iter()
            .chain(&second)
            .all(|class| Arc::ptr_eq(&class.instance_types[0], &first[0].instance_types[0]))
    );
}

fn profiles(rig: &Rig) -> usize {
    rig.cloud
        .call(Service::Iam, "ListInstanceProfiles", json!({}))
        .unwrap()
        .matches("<InstanceProfileName>")
        .count()
}

#[tokio::test(start_paused = true)]
async fn karpenters_profile_is_kept_while_its_role_matches() {
    let rig = Rig::new("instanceProfiles: [{name: tenon_123, role: KarpenterNodeRole-tenon}]");
    let adopted = NodeClass {
        status: json!({"instanceProfile": "tenon_123"}),
        ..class("role: nodes/KarpenterNodeRole-tenon")
    };
    assert_eq!(rig.resolve(&adopted).await.status["instanceProfile"], "tenon_123");
    // It lacks the class's tags, so it may be a user's own.
    rig.provider.release(&adopted).await.unwrap();
    assert_eq!((rig.calls("CreateInstanceProfile"), profiles(&rig)), (0, 1));
}

#[tokio::test(start_paused = true)]
async fn an_old_profile_is_deleted_once_no_instance_has_it_and_the_last_with_its_class() {
    let rig = Rig::new("roles: [{name: KarpenterNodeRole-tenon}, {name: next}]");
    rig.inject("{match: {action: AddRoleToInstanceProfile}, reply: lose, times: 1}");
    assert!(rig.provider.resolve(&class("{}"), &facts()).await.is_err());
    let old = ready(rig.restarted().resolve(&class("{}"), &facts()).await.unwrap());
    let instance = rig.launch_one(&old, &m5_large(&old)).await;
    assert_eq!(profiles(&rig), 1);

    let mut changed = class("role: next");
    changed.status = json!(rig.resolve(&changed).await.status);
    let sweep_for_an_hour = async || {
        for _ in 0..2 {
            rig.provider.sweep(std::slice::from_ref(&changed), &[]).await.unwrap();
            sleep(Duration::from_mins(30)).await;
        }
        profiles(&rig)
    };
    assert_eq!(sweep_for_an_hour().await, 2);
    terminate(&*rig.provider, &instance.id).await;
    assert_eq!(sweep_for_an_hour().await, 1);

    let resolved = ready(rig.resolve(&changed).await);
    rig.attempt(&resolved, &m5_large(&resolved)).await;
    rig.provider.release(&changed).await.unwrap();
    assert_eq!((profiles(&rig), rig.cloud.launch_templates().len()), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn an_isolated_vpc_needs_neither_iam_nor_pricing() {
    let world = world("instanceProfiles: [{name: nodes, role: KarpenterNodeRole-tenon}]");
    let rig = Rig::with(world, Profile::Instant, |options| options.isolated_vpc = true);
    let own = class("{role: null, instanceProfile: nodes}");
    let resolved = ready(rig.resolve(&own).await);
    rig.launch_one(&resolved, &m5_large(&resolved)).await;
    rig.provider.sweep(std::slice::from_ref(&own), &[]).await.unwrap();
    rig.provider.release(&own).await.unwrap();
    assert!(rig.cloud.calls().iter().all(|call| ![Service::Iam, Service::Pricing].contains(&call.service)));

    rig.inject("{match: {host: 'iam.*'}, dns: nxdomain}");
    assert_mentions(&rig.problem("{}").await.1.message, &["iam.amazonaws.com", "spec.instanceProfile"]);
}

#[tokio::test(start_paused = true)]
async fn other_partitions_use_their_own_hosts() {
    for (region, pricing) in [
        ("eu-west-1", Some("api.pricing.eu-central-1.amazonaws.com")),
        ("us-gov-west-1", None),
        ("cn-north-1", Some("api.pricing.cn-northwest-1.amazonaws.com.cn")),
    ] {
        let rig = Rig::new(&format!("{{region: {region}, catalog: [m5.large]}}"));
        let class = rig.ready("{}").await;
        assert!(
            rig.launch_one(&class, &m5_large(&class))
                .await
                .id
                .as_str()
                .starts_with(&format!("aws:///{region}"))
        );
        let host =
            rig.cloud.calls().into_iter().map(|call| call.action).find(|host| host.contains("pricing"));
        assert_eq!(host.as_deref(), pricing);
    }
}
