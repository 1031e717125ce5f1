//! The permissions that each call needs, after AWS's Service Authorization Reference.

use super::{
    Request,
    ec2::{self, launch_data},
    error::Outcome,
    fail,
    params::Params,
    policy::{Access, Policy, Verdict},
    sqs, sts, tags,
};
use crate::{Service, Tags, state::State};

pub(super) fn authorize(state: &State, request: &Request) -> Outcome<()> {
    let session = request.access_key.as_ref().and_then(|key| state.sessions.get(key));
    let role = session.and_then(|session| state.resources.roles.get(&session.role));
    let mut policies: Vec<&Policy> =
        role.iter().flat_map(|role| role.policies.values()).map(|policy| &**policy).collect();
    if policies.is_empty() {
        policies.extend(&state.policy);
    }
    if policies.is_empty()
        || matches!(request.operation.name, "GetCallerIdentity" | "AssumeRoleWithWebIdentity")
    {
        return Ok(());
    }
    let mut needs = Needs { state, request, accesses: Vec::new() };
    needs.gather();
    // A resource that is gone has no tags to judge. The call is told that it is gone, or no clean-up could
    // be repeated under a scoped policy; but only if the action is allowed on something.
    let action = format!("{}:{}", request.service, request.operation.name);
    if needs.accesses.is_empty() && !policies.iter().any(|policy| policy.ever_allows(&action)) {
        needs.need(&action, "*".into(), Vec::new());
    }
    for access in needs.accesses {
        let Access { action, resource, .. } = &access;
        let why = match policies.iter().map(|policy| policy.judge(&access)).max() {
            Some(Verdict::Allowed) => continue,
            Some(Verdict::Denied) => "with an explicit deny in an identity-based policy".into(),
            _ => format!("because no identity-based policy allows the {action} action"),
        };
        let caller = sts::caller_arn(state, request);
        let message =
            format!("User: {caller} is not authorized to perform: {action} on resource: {resource} {why}");
        return Err(match request.service {
            Service::Ec2 => {
                fail!("UnauthorizedOperation", "You are not authorized to perform this operation. {message}.")
            }
            Service::Sts | Service::Iam | Service::Sqs => fail!("AccessDenied", "{message}"),
            _ => fail!("AccessDeniedException", "{message}"),
        });
    }
    Ok(())
}

type Context = Vec<(String, String)>;

fn request_tags(tags: &Tags) -> Context {
    let each = |(key, value): (&String, &String)| {
        [(format!("aws:RequestTag/{key}"), value.clone()), ("aws:TagKeys".into(), key.clone())]
    };
    tags.iter().flat_map(each).collect()
}

fn resource_tags(service: Service, tags: Option<&Tags>) -> Context {
    let each = |(key, value): (&String, &String)| {
        ["aws", service.name()].map(|prefix| (format!("{prefix}:ResourceTag/{key}"), value.clone()))
    };
    tags.into_iter().flatten().flat_map(each).collect()
}

struct Needs<'a> {
    state: &'a State,
    request: &'a Request,
    accesses: Vec<Access>,
}

impl Needs<'_> {
    fn need(&mut self, action: &str, resource: String, mut context: Context) {
        // IAM is global, and so is called in us-east-1.
        let region =
            if self.request.service == Service::Iam { "us-east-1" } else { &self.state.world.region };
        context.push(("aws:RequestedRegion".into(), region.into()));
        context.push(("aws:PrincipalAccount".into(), self.state.world.account.clone()));
        let action =
            if action.contains(':') { action.into() } else { format!("{}:{action}", self.request.service) };
        self.accesses.push(Access { action, resource, context });
    }

    fn gather(&mut self) {
        let (state, params, action) = (self.state, self.request.params(), self.request.operation.name);
        let text = |key| params.text(key).unwrap_or_default();
        match self.request.service {
            Service::Ec2 if self.request.is_launch() => self.launch(),
            Service::Ec2 if !action.starts_with("Describe") => self.ec2_change(),
            Service::Iam => self.iam(),
            Service::Sts => self.need(action, text("RoleArn").into(), Vec::new()),
            Service::Ssm => {
                for name in params.texts("Name").chain(params.texts("Names")) {
                    self.need(action, super::ssm::parameter_arn(state, name), Vec::new());
                }
            }
            Service::Sqs => {
                let name = params.text("QueueName").or(sqs::queue_name(params)).unwrap_or("*");
                self.need(action.trim_end_matches("Batch"), state.arn("sqs", name), Vec::new());
            }
            Service::Eks if params.has("name") => {
                self.need(action, state.arn("eks", format_args!("cluster/{}", text("name"))), Vec::new());
            }
            Service::ArcZonalShift => {
                let context =
                    vec![("arc-zonal-shift:ResourceIdentifier".into(), text("resourceIdentifier").into())];
                self.need(action, "*".into(), context);
            }
            _ => self.need(action, "*".into(), Vec::new()),
        }
    }

    /// An existing EC2 resource. One that is unknown has no tags.
    fn existing(&mut self, action: &str, id: &str, mut context: Context) {
        let (kind, state) = (ec2::resource_type(id).unwrap_or("*"), self.state);
        let arn = match kind {
            "image" => format!("arn:{}:ec2:{}::image/{id}", state.partition(), state.world.region),
            _ => state.arn("ec2", format_args!("{kind}/{id}")),
        };
        context.extend(resource_tags(Service::Ec2, ec2::tags_of(state, id)));
        self.need(action, arn, context);
    }

    /// A resource that the call creates, and tagging it.
    fn created(&mut self, action: &str, kind: &str, tags: &Tags, extra: &Context) {
        let arn = self.state.arn("ec2", format_args!("{kind}/*"));
        self.need(action, arn.clone(), [request_tags(tags), extra.clone()].concat());
        if !tags.is_empty() {
            self.need(
                "CreateTags",
                arn,
                [request_tags(tags), vec![("ec2:CreateAction".into(), action.into())]].concat(),
            );
        }
    }

    fn pass_role(&mut self, name: &str) {
        let path = self.state.resources.roles.get(name).map_or("/", |role| &role.path);
        let context = vec![("iam:PassedToService".into(), "ec2.amazonaws.com".into())];
        self.need("iam:PassRole", self.state.arn("iam", format_args!("role{path}{name}")), context);
    }

    fn ec2_change(&mut self) {
        let (params, action) = (self.request.params(), self.request.operation.name);
        let kind = match action {
            "CreateLaunchTemplate" => "launch-template",
            "CreateVpc" => "vpc",
            "CreateSubnet" => "subnet",
            "CreateSecurityGroup" => "security-group",
            "CreateCapacityReservation" => "capacity-reservation",
            "CreatePlacementGroup" => "placement-group",
            _ => "",
        };
        if !kind.is_empty() {
            return self.created(
                action,
                kind,
                &tags::specified(params, kind).unwrap_or_default(),
                &Vec::new(),
            );
        }
        let context = request_tags(&tags::read(params.list("Tag")).unwrap_or_default());
        let keys =
            ["InstanceId", "ResourceId", "VpcId", "SubnetId", "GroupId", "ImageId", "CapacityReservationId"];
        let template = self.state.templates.named_by(params).map(|template| template.id.as_str());
        let ids: Vec<&str> = keys.iter().flat_map(|key| params.texts(key)).chain(template.ok()).collect();
        if ids.is_empty() && !action.contains("LaunchTemplate") {
            self.need(action, "*".into(), context.clone());
        }
        for id in ids.into_iter().filter(|id| ec2::tags_of(self.state, id).is_some()) {
            self.existing(action, id, context.clone());
        }
    }

    /// An instant fleet also needs whatever `RunInstances` would.
    fn launch(&mut self) {
        let (state, params, action) = (self.state, self.request.params(), self.request.operation.name);
        let actions: &[&str] =
            if action == "CreateFleet" { &["CreateFleet", "RunInstances"] } else { &["RunInstances"] };
        if action == "CreateFleet" {
            self.created(action, "fleet", &tags::specified(params, "fleet").unwrap_or_default(), &Vec::new());
        }
        let subjects = ec2::launch_subjects(state, self.request);
        for launch in launch_data(state, self.request) {
            let data = launch.data;
            let sources = || [data, params].into_iter().chain(launch.overrides.iter().copied());
            let interfaces = || sources().flat_map(|source| source.list("NetworkInterface"));
            let keys = ["ImageId", "SubnetId", "SecurityGroupId"];
            let named = sources()
                .chain(interfaces())
                .flat_map(|source| keys.into_iter().flat_map(move |key| source.texts(key)));
            let reservation = data.at("CapacityReservationSpecification").at("CapacityReservationTarget");
            let others = [
                launch.template,
                reservation.text("CapacityReservationId"),
                data.at("Placement").text("GroupId"),
            ];
            let mut ids: Vec<&str> = named
                .chain(others.into_iter().flatten())
                .filter(|id| ec2::resource_type(id).is_some())
                .collect();
            ids.sort_unstable();
            ids.dedup();
            let tags_for = |kind| {
                [data, params]
                    .into_iter()
                    .flat_map(|source| tags::specified(source, kind).unwrap_or_default())
                    .collect::<Tags>()
            };
            let mut instance: Context =
                subjects.iter().map(|pool| ("ec2:InstanceType".into(), pool.instance_type.into())).collect();
            let tokens = sources().find_map(|source| source.at("MetadataOptions").text("HttpTokens"));
            instance.push(("ec2:MetadataHttpTokens".into(), tokens.unwrap_or("optional").into()));
            for action in actions {
                ids.iter().for_each(|id| self.existing(action, id, Vec::new()));
                self.created(action, "instance", &tags_for("instance"), &instance);
                self.created(action, "volume", &tags_for("volume"), &Vec::new());
            }
            self.created("RunInstances", "network-interface", &tags_for("network-interface"), &Vec::new());
            let profile = sources().find_map(|source| crate::state::blueprint::profile_name(source));
            if let Some(role) = profile.and_then(|name| state.resources.profiles.get(name)?.role.as_ref()) {
                self.pass_role(role);
            }
        }
    }

    fn iam(&mut self) {
        let (state, params, action) = (self.state, self.request.params(), self.request.operation.name);
        let requested = request_tags(&tags::read(params.list("Tags")).unwrap_or_default());
        let (kind, name, found) = match (params.text("InstanceProfileName"), params.text("RoleName")) {
            (Some(name), _) => {
                ("instance-profile", name, state.resources.profiles.get(name).map(|it| (&it.path, &it.tags)))
            }
            (_, Some(name)) => ("role", name, state.resources.roles.get(name).map(|it| (&it.path, &it.tags))),
            _ => return self.need(action, "*".into(), Vec::new()),
        };
        let path = found.map_or(path_of(params), |(path, _)| path);
        let arn = state.arn("iam", format_args!("{kind}{path}{name}"));
        // A resource's tags count from its creation.
        let new_tags = tags::read(params.list("Tags")).ok().filter(|_| action.starts_with("Create"));
        let context =
            [requested, resource_tags(Service::Iam, found.map(|(_, tags)| tags).or(new_tags.as_ref()))]
                .concat();
        if action == "CreateInstanceProfile" && params.list("Tags").next().is_some() {
            self.need("TagInstanceProfile", arn.clone(), context.clone());
        }
        self.need(action, arn, context);
        if action == "AddRoleToInstanceProfile" {
            self.pass_role(params.text("RoleName").unwrap_or_default());
        }
    }
}

fn path_of(params: Params<'_>) -> &str {
    params.text("Path").unwrap_or("/")
}
