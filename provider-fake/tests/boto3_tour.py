"""Calls every operation of the fake cloud through boto3, and checks each reply against its model.

Run by `tests/it/clients.rs`, which sets the endpoint and checks that no operation was left out.
"""

import base64
import json
import os
import urllib.request
from collections.abc import Callable
from typing import Any

import boto3
from botocore.exceptions import ClientError
from reply_shapes import check_reply

ENDPOINT = os.environ["AWS_ENDPOINT_URL"]
assert ENDPOINT.startswith("http://127.0.0.1:"), "this runs only against a local fake"
TEXT = "a <b> & \"c\" 'd' ]]> é 漢\r\n"
TAGS = [{"Key": "note", "Value": TEXT}]


def client(service: str, **credentials: str) -> Any:
    def check(http_response: Any, model: Any, **_: Any) -> None:
        if http_response.status_code == 200:
            check_reply(model, http_response.content)

    made = boto3.client(service, **credentials)
    made.meta.events.register("after-call", check)
    return made


def refusal(call: Callable[..., Any], **parameters: Any) -> tuple[int, str]:
    try:
        call(**parameters)
    except ClientError as error:
        return error.response["ResponseMetadata"]["HTTPStatusCode"], error.response["Error"]["Code"]
    raise AssertionError(f"{call.__name__} succeeded")


def inject(**fault: Any) -> None:
    urllib.request.urlopen(f"{ENDPOINT}/_fake/faults", json.dumps(fault).encode()).close()


def tagged(resource_type: str) -> list[dict[str, Any]]:
    return [{"ResourceType": resource_type, "Tags": TAGS}]


def everything(service: Any, operation: str, key: str, **parameters: Any) -> list[Any]:
    return [item for page in service.get_paginator(operation).paginate(**parameters) for item in page[key]]


def identity() -> None:
    iam, sts = client("iam"), client("sts")
    principal = {"Service": "ec2.amazonaws.com", "AWS": "*"}
    trust = {"Statement": [{"Effect": "Allow", "Principal": principal, "Action": "sts:AssumeRole"}]}
    arn = iam.create_role(RoleName="r", AssumeRolePolicyDocument=json.dumps(trust), Tags=TAGS)["Role"]["Arn"]
    assert iam.get_role(RoleName="r")["Role"]["AssumeRolePolicyDocument"] == trust
    assert len(everything(iam, "list_roles", "Roles", PaginationConfig={"PageSize": 1})) == 2

    policy = {"Statement": {"Effect": "Allow", "Action": "ec2:DescribeVpcs", "Resource": "*"}}
    iam.put_role_policy(RoleName="r", PolicyName="p", PolicyDocument=json.dumps(policy))
    keys = sts.assume_role(RoleArn=arn, RoleSessionName="me")["Credentials"]
    limited = client(
        "ec2",
        aws_access_key_id=keys["AccessKeyId"],
        aws_secret_access_key=keys["SecretAccessKey"],
    )
    limited.describe_vpcs()
    assert refusal(limited.describe_subnets) == (403, "UnauthorizedOperation")
    sts.assume_role_with_web_identity(RoleArn=arn + "2", RoleSessionName="me", WebIdentityToken="token")
    assert sts.get_caller_identity()["Account"] == "123456789012"

    profile = {"InstanceProfileName": "p"}
    iam.create_instance_profile(Path="/a/", **profile)
    assert refusal(iam.create_instance_profile, **profile) == (
        409,
        "EntityAlreadyExists",
    )
    iam.add_role_to_instance_profile(RoleName="r", **profile)
    assert refusal(iam.add_role_to_instance_profile, RoleName="r", **profile) == (
        409,
        "LimitExceeded",
    )
    assert refusal(iam.delete_instance_profile, **profile) == (409, "DeleteConflict")
    iam.tag_instance_profile(Tags=TAGS, **profile)
    assert iam.get_instance_profile(**profile)["InstanceProfile"]["Tags"] == TAGS
    assert iam.list_instance_profiles(PathPrefix="/b/")["InstanceProfiles"] == []
    assert len(iam.list_instance_profiles_for_role(RoleName="r")["InstanceProfiles"]) == 1
    iam.remove_role_from_instance_profile(RoleName="r", **profile)
    iam.delete_instance_profile(**profile)
    iam.delete_role_policy(RoleName="r", PolicyName="p")
    iam.delete_role(RoleName="r")
    assert refusal(iam.get_role, RoleName="r") == (404, "NoSuchEntity")


def catalogue(ec2: Any) -> None:
    assert ec2.describe_regions()["Regions"][0]["RegionName"] == "us-east-1"
    assert len(ec2.describe_availability_zones()["AvailabilityZones"]) == 6
    names = [
        "m5.large",
        "m5.metal",
        "p5.48xlarge",
        "inf2.xlarge",
        "c7gd.large",
        "mac2.metal",
        "t1.micro",
    ]
    types = {
        kind["InstanceType"]: kind
        for kind in ec2.describe_instance_types(InstanceTypes=names)["InstanceTypes"]
    }
    assert types["p5.48xlarge"]["GpuInfo"]["Gpus"][0]["Count"] == 8
    family = [{"Name": "instance-type", "Values": ["m5.*"]}]
    by_zone = {
        "LocationType": "availability-zone",
        "Filters": family,
        "PaginationConfig": {"PageSize": 7},
    }
    offerings = everything(ec2, "describe_instance_type_offerings", "InstanceTypeOfferings", **by_zone)
    prices = everything(
        ec2,
        "describe_spot_price_history",
        "SpotPriceHistory",
        Filters=family,
        MaxResults=7,
    )
    assert len(offerings) == len(prices) == 9 * 5

    terms = {"instanceType": "m5.large", "tenancy": "Shared", "regionCode": "us-east-1"}
    filters = [{"Type": "TERM_MATCH", "Field": field, "Value": value} for field, value in terms.items()]
    [product] = everything(
        client("pricing"),
        "get_products",
        "PriceList",
        ServiceCode="AmazonEC2",
        Filters=filters,
    )
    [offer] = json.loads(product)["terms"]["OnDemand"].values()
    assert [float(rate["pricePerUnit"]["USD"]) for rate in offer["priceDimensions"].values()] == [0.096]


def own_world(ec2: Any) -> None:
    vpc = ec2.create_vpc(CidrBlock="172.16.0.0/16", TagSpecifications=tagged("vpc"))["Vpc"]["VpcId"]
    place = {
        "VpcId": vpc,
        "CidrBlock": "172.16.0.0/28",
        "AvailabilityZone": "us-east-1b",
    }
    subnet = ec2.create_subnet(**place)["Subnet"]["SubnetId"]
    assert refusal(ec2.create_subnet, **place) == (400, "InvalidSubnet.Conflict")
    group = ec2.create_security_group(GroupName="g", Description=TEXT, VpcId=vpc)["GroupId"]
    assert ec2.describe_security_groups(GroupIds=[group])["SecurityGroups"][0]["Description"] == TEXT
    image = ec2.register_image(Name="mine", TagSpecifications=tagged("image"))["ImageId"]
    assert ec2.describe_images(Owners=["self"])["Images"][0]["Tags"] == TAGS
    ec2.create_placement_group(GroupName="racks", Strategy="partition")
    assert ec2.describe_placement_groups()["PlacementGroups"][0]["PartitionCount"] == 2
    held = {
        "InstanceType": "m5.large",
        "InstancePlatform": "Linux/UNIX",
        "AvailabilityZone": "us-east-1b",
    }
    reservation = ec2.create_capacity_reservation(InstanceCount=1, **held)["CapacityReservation"]

    launch(ec2, subnet, template(ec2, image, group))
    assert ec2.describe_subnets(SubnetIds=[subnet])["Subnets"][0]["AvailableIpAddressCount"] == 11
    assert ec2.describe_capacity_reservations()["CapacityReservations"][0]["AvailableInstanceCount"] == 1

    assert refusal(ec2.delete_vpc, VpcId=vpc) == (400, "DependencyViolation")
    ec2.cancel_capacity_reservation(CapacityReservationId=reservation["CapacityReservationId"])
    ec2.delete_launch_template(LaunchTemplateName="nodes")
    ec2.delete_placement_group(GroupName="racks")
    ec2.deregister_image(ImageId=image)
    ec2.delete_security_group(GroupId=group)
    ec2.delete_subnet(SubnetId=subnet)
    ec2.delete_vpc(VpcId=vpc)
    assert len(ec2.describe_vpcs()["Vpcs"]) == 1


def template(ec2: Any, image: str, group: str) -> dict[str, str]:
    name = {"LaunchTemplateName": "nodes"}
    client("iam").create_instance_profile(InstanceProfileName="node")
    data = {
        "UserData": base64.b64encode(TEXT.encode()).decode(),
        "IamInstanceProfile": {"Name": "node"},
        "NetworkInterfaces": [{"DeviceIndex": 0, "Groups": [group]}],
        "BlockDeviceMappings": [{"DeviceName": "/dev/xvda", "Ebs": {"VolumeSize": 50, "Encrypted": True}}],
        "MetadataOptions": {"HttpTokens": "required", "HttpPutResponseHopLimit": 1},
        "Placement": {"GroupName": "racks"},
        "TagSpecifications": tagged("instance"),
    }
    ec2.create_launch_template(LaunchTemplateData=data, TagSpecifications=tagged("launch-template"), **name)
    ec2.create_launch_template_version(SourceVersion="1", LaunchTemplateData={"ImageId": image}, **name)
    ec2.modify_launch_template(DefaultVersion="2", **name)
    [version] = ec2.describe_launch_template_versions(Versions=["$Default"], **name)["LaunchTemplateVersions"]
    assert version["LaunchTemplateData"] == data | {"ImageId": image}
    assert ec2.describe_launch_templates()["LaunchTemplates"][0]["Tags"] == TAGS
    return name | {"Version": "$Latest"}


def launch(ec2: Any, subnet: str, specification: dict[str, str]) -> None:
    inject(match={"instanceType": "c5.large"}, error="InsufficientInstanceCapacity")
    overrides = [
        {"InstanceType": kind, "SubnetId": subnet, "Priority": 0.5} for kind in ("c5.large", "r5.4xlarge")
    ]
    fleet = ec2.create_fleet(
        Type="instant",
        LaunchTemplateConfigs=[{"LaunchTemplateSpecification": specification, "Overrides": overrides}],
        TargetCapacitySpecification={
            "TotalTargetCapacity": 1,
            "DefaultTargetCapacityType": "spot",
        },
    )
    assert [
        pool["LaunchTemplateAndOverrides"]["Overrides"] for pool in fleet["Errors"] + fleet["Instances"]
    ] == overrides

    # The SDK's retry carries the same token, so the lost reply costs no second instance.
    inject(match={"action": "RunInstances"}, reply="lose", times=1)
    run = {
        "LaunchTemplate": specification,
        "InstanceType": "m5.large",
        "SubnetId": subnet,
        "MinCount": 1,
        "MaxCount": 1,
    }
    assert refusal(ec2.run_instances, DryRun=True, **run) == (412, "DryRunOperation")
    one = ec2.run_instances(**run)["Instances"][0]["InstanceId"]
    ec2.get_waiter("instance_running").wait(InstanceIds=[one])
    spot, reserved = (reservation["Instances"][0] for reservation in ec2.describe_instances()["Reservations"])
    assert spot["SpotInstanceRequestId"] and reserved["CapacityReservationId"] and TAGS[0] in spot["Tags"]

    inject(match={"instanceId": one}, event="scheduledMaintenance")
    inject(match={"instanceId": one}, event="instanceStatusFailed")
    [status] = ec2.describe_instance_status(InstanceIds=[one])["InstanceStatuses"]
    assert (status["InstanceStatus"]["Status"], status["Events"][0]["Code"]) == (
        "impaired",
        "instance-stop",
    )
    ec2.create_tags(Resources=[one, subnet], Tags=[{"Key": "k", "Value": "v"}])
    ec2.delete_tags(Resources=[one], Tags=[{"Key": "k"}])
    assert [
        tag["ResourceId"] for tag in ec2.describe_tags(Filters=[{"Name": "key", "Values": ["k"]}])["Tags"]
    ] == [subnet]
    user_data = ec2.describe_instance_attribute(InstanceId=one, Attribute="userData")["UserData"]["Value"]
    assert base64.b64decode(user_data).decode() == TEXT

    ec2.stop_instances(InstanceIds=[one])
    assert (
        ec2.start_instances(InstanceIds=[one])["StartingInstances"][0]["PreviousState"]["Name"] == "stopped"
    )
    ec2.modify_instance_attribute(InstanceId=one, DisableApiTermination={"Value": True})
    assert refusal(ec2.terminate_instances, InstanceIds=[one]) == (
        400,
        "OperationNotPermitted",
    )
    ec2.modify_instance_attribute(InstanceId=one, DisableApiTermination={"Value": False})
    ec2.terminate_instances(InstanceIds=[one, spot["InstanceId"]])
    ec2.get_waiter("instance_terminated").wait(InstanceIds=[one])


def parameters(ec2: Any) -> None:
    ssm = client("ssm")
    public = "/aws/service/bottlerocket/aws-k8s-1.31-nvidia/arm64/1.40.0/image_id"
    image = ssm.get_parameter(Name=public)["Parameter"]["Value"]
    assert ec2.describe_images(ImageIds=[image])["Images"][0]["Architecture"] == "arm64"
    ssm.put_parameter(Name="/mine", Value=TEXT, Type="String")
    found = ssm.get_parameters(Names=["/mine", "/other"])
    assert (found["Parameters"][0]["Value"], found["InvalidParameters"]) == (
        TEXT,
        ["/other"],
    )
    ssm.delete_parameter(Name="/mine")
    assert refusal(ssm.get_parameter, Name="/mine") == (400, "ParameterNotFound")


def queues() -> None:
    sqs = client("sqs")
    queue = {"QueueUrl": sqs.create_queue(QueueName="q", Attributes={"VisibilityTimeout": "5"})["QueueUrl"]}
    assert [sqs.get_queue_url(QueueName="q")["QueueUrl"]] == sqs.list_queues(QueueNamePrefix="q")["QueueUrls"]
    for _ in range(3):
        sqs.send_message(MessageBody=TEXT, **queue)
    first, second, third = sqs.receive_message(MaxNumberOfMessages=10, AttributeNames=["All"], **queue)[
        "Messages"
    ]
    assert first["Body"] == TEXT and first["Attributes"]["ApproximateReceiveCount"] == "1"
    sqs.delete_message(ReceiptHandle=first["ReceiptHandle"], **queue)
    entries = [
        {"Id": "good", "ReceiptHandle": second["ReceiptHandle"]},
        {"Id": "bad", "ReceiptHandle": "x"},
    ]
    assert [entry["Id"] for entry in sqs.delete_message_batch(Entries=entries, **queue)["Failed"]] == ["bad"]
    sqs.change_message_visibility(ReceiptHandle=third["ReceiptHandle"], VisibilityTimeout=0, **queue)
    assert (
        sqs.get_queue_attributes(AttributeNames=["All"], **queue)["Attributes"]["ApproximateNumberOfMessages"]
        == "1"
    )
    sqs.purge_queue(**queue)
    sqs.delete_queue(**queue)
    assert refusal(sqs.get_queue_url, QueueName="q") == (
        400,
        "AWS.SimpleQueueService.NonExistentQueue",
    )


def cluster() -> None:
    eks = client("eks")
    [name] = eks.list_clusters()["clusters"]
    arn = eks.describe_cluster(name=name)["cluster"]["arn"]
    assert refusal(eks.describe_cluster, name="other") == (
        404,
        "ResourceNotFoundException",
    )
    inject(match={"zone": "us-east-1a"}, outage=True)
    [shift] = client("arc-zonal-shift").get_managed_resource(resourceIdentifier=arn)["zonalShifts"]
    assert (shift["awayFrom"], shift["resourceIdentifier"]) == ("use1-az6", arn)


def main() -> None:
    ec2 = client("ec2")
    identity()
    catalogue(ec2)
    own_world(ec2)
    parameters(ec2)
    queues()
    cluster()


if __name__ == "__main__":
    main()
