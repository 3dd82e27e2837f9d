//! A mocked account in which everything succeeds, until a test serves a call in its own way.

use std::sync::{Arc, Mutex};

use aws_sdk_ec2::Client as Ec2;
use aws_sdk_ec2::config::http::HttpResponse;
use aws_sdk_ec2::config::retry::RetryConfig;
use aws_sdk_ec2::operation::create_fleet::{CreateFleetInput, CreateFleetOutput};
use aws_sdk_ec2::operation::create_launch_template::{CreateLaunchTemplateInput, CreateLaunchTemplateOutput};
use aws_sdk_ec2::types::{Filter, RequestLaunchTemplateData};
use aws_smithy_mocks::{MockResponse, Rule, RuleMode, mock_client};
use joiner_api::{CapacityType, EC2NodeClass};
use joiner_aws::{AwsCloud, AwsSettings, Clients, ConnectError};
use joiner_cloud::{Cloud, LaunchOption, LaunchRequest, LookupError};
use serde_json::{Value, json};

pub const ZONES: [&str; 2] = ["us-east-1a", "us-east-1b"];

/// Answers an operation from now on, and gives the inputs that it receives. `$answer` takes the input and the
/// number of earlier calls.
macro_rules! serve {
    ($account:expr, $operation:expr, $answer:expr) => {{
        let (rule, calls) = $crate::account::record(aws_smithy_mocks::mock!($operation), $answer);
        $account.rules.insert(0, rule);
        calls
    }};
}

/// An EC2 answer, as XML for the SDK to parse.
macro_rules! xml {
    ($action:literal, $($body:tt)+) => {
        $crate::account::http(200, format!("<{0}Response>{1}</{0}Response>", $action, format!($($body)+)))
    };
}

pub struct Calls<I>(Arc<Mutex<Vec<I>>>);

impl<I: Clone> Calls<I> {
    pub fn all(&self) -> Vec<I> {
        self.0.lock().unwrap().clone()
    }

    pub fn take(&self) -> Vec<I> {
        std::mem::take(&mut self.0.lock().unwrap())
    }

    pub fn count(&self) -> usize {
        self.0.lock().unwrap().len()
    }
}

pub fn record<I, O, E>(
    builder: aws_smithy_mocks::RuleBuilder<I, O, E>,
    answer: impl Fn(&I, usize) -> MockResponse<O, E> + Send + Sync + 'static,
) -> (Rule, Calls<I>)
where
    I: Clone + std::fmt::Debug + Send + Sync + 'static,
    O: std::fmt::Debug + Send + Sync + 'static,
    E: std::error::Error + Send + Sync + 'static,
{
    let calls = Arc::new(Mutex::new(Vec::new()));
    let log = calls.clone();
    let rule = builder.then_compute_response(move |input| {
        let mut log = log.lock().unwrap();
        log.push(input.clone());
        answer(input, log.len() - 1)
    });
    (rule, Calls(calls))
}

pub fn http<O, E>(status: u16, body: impl Into<String>) -> MockResponse<O, E> {
    MockResponse::Http(HttpResponse::new(status.try_into().unwrap(), body.into().into()))
}

pub fn ec2_error<O, E>(status: u16, code: &str) -> MockResponse<O, E> {
    http(
        status,
        format!("<Response><Errors><Error><Code>{code}</Code><Message>no</Message></Error></Errors></Response>"),
    )
}

pub fn json_error<O, E>(code: &str) -> MockResponse<O, E> {
    http(400, json!({ "__type": code, "message": "no" }).to_string())
}

pub fn values<'a>(filters: &'a [Filter], name: &str) -> Vec<&'a str> {
    let named = filters.iter().filter(|filter| filter.name() == Some(name));
    named.flat_map(|filter| filter.values()).map(String::as_str).collect()
}

pub fn reason<T: std::fmt::Debug>(finding: &Result<T, LookupError>) -> &'static str {
    match finding {
        Ok(_) => "ok",
        Err(LookupError::Invalid { reason, .. }) => reason,
        Err(LookupError::Unavailable(_)) => "no verdict",
    }
}

pub fn type_item(name: &str, architecture: &str, interfaces: u32, extra: &str) -> String {
    format!(
        "<item><instanceType>{name}</instanceType>
         <supportedUsageClasses><item>on-demand</item><item>spot</item></supportedUsageClasses>
         <processorInfo><supportedArchitectures><item>{architecture}</item></supportedArchitectures></processorInfo>
         <vCpuInfo><defaultVCpus>2</defaultVCpus></vCpuInfo><memoryInfo><sizeInMiB>8192</sizeInMiB></memoryInfo>
         <hypervisor>nitro</hypervisor>
         <networkInfo><maximumNetworkInterfaces>{interfaces}</maximumNetworkInterfaces>
         <maximumNetworkCards>2</maximumNetworkCards><efaInfo><maximumEfaInterfaces>2</maximumEfaInterfaces></efaInfo>
         <ipv4AddressesPerInterface>10</ipv4AddressesPerInterface></networkInfo>{extra}</item>"
    )
}

pub fn product(name: &str, dollars: &str) -> String {
    let dimensions = json!({ "priceDimensions": { "rate": { "pricePerUnit": { "USD": dollars } } } });
    json!({ "product": { "attributes": { "instanceType": name } }, "terms": { "OnDemand": { "term": dimensions } } })
        .to_string()
}

pub fn subnet_item(id: &str, zone: &str, free: u32) -> String {
    format!(
        "<item><subnetId>{id}</subnetId><availabilityZone>{zone}</availabilityZone>
         <availableIpAddressCount>{free}</availableIpAddressCount></item>"
    )
}

pub fn image_item(id: &str, architecture: &str, day: u32, extra: &str) -> String {
    format!(
        "<item><imageId>{id}</imageId><name>name-{id}</name><architecture>{architecture}</architecture>
         <creationDate>2020-01-{day:02}T00:00:00.000Z</creationDate>{extra}</item>"
    )
}

pub fn instance_item(id: &str, state: &str, cluster: &str) -> String {
    format!(
        "<item><instancesSet><item><instanceId>{id}</instanceId><instanceType>m5.xlarge</instanceType>
         <instanceState><name>{state}</name></instanceState><launchTime>2020-01-01T00:00:00Z</launchTime>
         <placement><availabilityZone>us-east-1a</availabilityZone></placement><tagSet>
         <item><key>eks:eks-cluster-name</key><value>{cluster}</value></item>
         <item><key>karpenter.k8s.aws/ec2nodeclass</key><value>default</value></item>
         </tagSet></item></instancesSet></item>"
    )
}

/// Launches `ids` on the request's first override, and fails its overrides, from the first on, with `codes`.
pub fn fleet_answer<E>(input: &CreateFleetInput, ids: &[&str], codes: &[&str]) -> MockResponse<CreateFleetOutput, E> {
    let overrides = input.launch_template_configs().iter().flat_map(|config| config.overrides());
    let echoes: Vec<_> = overrides
        .map(|it| {
            format!(
                "<launchTemplateAndOverrides><overrides><instanceType>{}</instanceType><subnetId>{}</subnetId>
                 </overrides></launchTemplateAndOverrides>",
                it.instance_type().unwrap(),
                it.subnet_id().unwrap()
            )
        })
        .collect();
    let error = |(echo, code)| format!("<item>{echo}<errorCode>{code}</errorCode></item>");
    let errors: String = echoes.iter().zip(codes).map(error).collect();
    let ids: String = ids.iter().map(|id| format!("<item>{id}</item>")).collect();
    let launched = format!("<item>{}<instanceIds>{ids}</instanceIds></item>", echoes[0]);
    xml!("CreateFleet", "<errorSet>{errors}</errorSet><fleetInstanceSet>{launched}</fleetInstanceSet>")
}

pub struct Account {
    pub rules: Vec<Rule>,
    pub settings: AwsSettings,
    pub region: &'static str,
}

impl Account {
    pub fn new() -> Self {
        let settings =
            AwsSettings { cluster_name: "shop".into(), cluster_dns: Some("10.100.0.10".into()), ..Default::default() };
        let mut account = Self { rules: Vec::new(), settings, region: "us-east-1" };
        account.serve_catalog();
        account.serve_lookups();
        account.serve_templates();
        serve!(account, Ec2::create_fleet, |input, _| match input.dry_run() {
            Some(true) => ec2_error(412, "DryRunOperation"),
            _ => fleet_answer(input, &["i-1"], &[]),
        });
        serve!(account, Ec2::run_instances, |_, _| ec2_error(412, "DryRunOperation"));
        serve!(account, Ec2::describe_instances, |_, _| xml!("DescribeInstances", ""));
        serve!(account, Ec2::describe_launch_templates, |_, _| xml!("DescribeLaunchTemplates", ""));
        account
    }

    fn serve_catalog(&mut self) {
        const TYPES: [(&str, &str, u32); 3] =
            [("m5.large", "x86_64", 3), ("m5.xlarge", "x86_64", 4), ("m6g.large", "arm64", 3)];
        serve!(self, Ec2::describe_instance_types, |_, _| {
            let items = TYPES.map(|(name, architecture, interfaces)| type_item(name, architecture, interfaces, ""));
            xml!("DescribeInstanceTypes", "<instanceTypeSet>{}</instanceTypeSet>", items.concat())
        });
        let each_offering = |item: fn(&str, &str) -> String| {
            TYPES.map(|(name, ..)| ZONES.map(|zone| item(name, zone)).concat()).concat()
        };
        serve!(self, Ec2::describe_instance_type_offerings, move |_, _| {
            let items = each_offering(|name, zone| {
                format!("<item><instanceType>{name}</instanceType><location>{zone}</location></item>")
            });
            xml!("DescribeInstanceTypeOfferings", "<instanceTypeOfferingSet>{items}</instanceTypeOfferingSet>")
        });
        serve!(self, Ec2::describe_spot_price_history, move |_, _| {
            let items = each_offering(|name, zone| spot_item(name, zone, "0.03", 1));
            xml!("DescribeSpotPriceHistory", "<spotPriceHistorySet>{items}</spotPriceHistorySet>")
        });
        serve!(self, aws_sdk_pricing::Client::get_products, |_, _| products(
            TYPES.map(|(name, ..)| product(name, "0.1")).into(),
            None
        ));
    }

    fn serve_lookups(&mut self) {
        serve!(self, aws_sdk_eks::Client::describe_cluster, |_, _| {
            let cluster = json!({
                "endpoint": "https://shop.invalid", "version": "1.32", "arn": "arn:shop", "certificateAuthority": { "data": "Q0E=" },
                "kubernetesNetworkConfig": { "serviceIpv4Cidr": "10.100.0.0/16" },
            });
            http(200, json!({ "cluster": cluster }).to_string())
        });
        serve!(self, Ec2::describe_subnets, |_, _| {
            let items = subnet_item("subnet-a", ZONES[0], 100) + &subnet_item("subnet-b", ZONES[1], 100);
            xml!("DescribeSubnets", "<subnetSet>{items}</subnetSet>")
        });
        serve!(self, Ec2::describe_security_groups, |_, _| {
            xml!(
                "DescribeSecurityGroups",
                "<securityGroupInfo><item><groupId>sg-1</groupId></item></securityGroupInfo>"
            )
        });
        serve!(self, Ec2::describe_images, |input, _| {
            let item = |id: &str| image_item(id, if id.contains("arm64") { "arm64" } else { "x86_64" }, 1, "");
            let items: String = values(input.filters(), "image-id").into_iter().map(item).collect();
            xml!("DescribeImages", "<imagesSet>{items}</imagesSet>")
        });
        serve!(self, aws_sdk_ssm::Client::get_parameter, |input, _| parameter(&format!(
            "ami-{}",
            input.name().unwrap()
        )));
    }

    pub fn serve_templates(&mut self) -> Calls<CreateLaunchTemplateInput> {
        serve!(self, Ec2::create_launch_template, |_, _| MockResponse::Output(
            CreateLaunchTemplateOutput::builder().build()
        ))
    }

    pub fn clients(&self) -> Clients {
        macro_rules! client {
            ($sdk:ident) => {
                mock_client!($sdk, RuleMode::MatchAny, &self.rules, |config| config
                    .retry_config(RetryConfig::disabled()))
            };
        }
        Clients {
            region: self.region.into(),
            arc: client!(aws_sdk_arczonalshift),
            ec2: client!(aws_sdk_ec2),
            eks: client!(aws_sdk_eks),
            iam: client!(aws_sdk_iam),
            pricing: client!(aws_sdk_pricing),
            sqs: client!(aws_sdk_sqs),
            ssm: client!(aws_sdk_ssm),
        }
    }

    pub async fn try_connect(&self) -> Result<AwsCloud, ConnectError> {
        AwsCloud::with_clients(self.settings.clone(), self.clients()).await
    }

    pub async fn connect(&self) -> AwsCloud {
        self.try_connect().await.unwrap()
    }

    /// The templates that one launch creates, after `adjust` has changed its request.
    pub async fn templates_for(
        mut self,
        spec: Value,
        adjust: impl FnOnce(&mut LaunchRequest),
    ) -> Vec<RequestLaunchTemplateData> {
        let created = self.serve_templates();
        let cloud = self.connect().await;
        let mut request = request(&cloud, class(spec));
        adjust(&mut request);
        cloud.launch(&request).await.unwrap();
        created.all().into_iter().map(|input| input.launch_template_data.unwrap()).collect()
    }
}

pub fn spot_item(name: &str, zone: &str, dollars: &str, day: u32) -> String {
    format!(
        "<item><instanceType>{name}</instanceType><availabilityZone>{zone}</availabilityZone>
         <spotPrice>{dollars}</spotPrice><timestamp>2020-01-{day:02}T00:00:00Z</timestamp></item>"
    )
}

pub fn products<E>(
    list: Vec<String>,
    next: Option<&str>,
) -> MockResponse<aws_sdk_pricing::operation::get_products::GetProductsOutput, E> {
    let page = aws_sdk_pricing::operation::get_products::GetProductsOutput::builder().set_price_list(Some(list));
    MockResponse::Output(page.set_next_token(next.map(String::from)).build())
}

pub fn parameter<O, E>(value: &str) -> MockResponse<O, E> {
    http(200, json!({ "Parameter": { "Value": value } }).to_string())
}

/// A resolved AL2023 class, with `changes` written over the keys of its spec.
pub fn class(changes: Value) -> EC2NodeClass {
    let mut spec = json!({
        "amiSelectorTerms": [{ "alias": "al2023@latest" }],
        "subnetSelectorTerms": [{ "tags": { "tier": "nodes" } }],
        "securityGroupSelectorTerms": [{ "id": "sg-1" }],
        "instanceProfile": "nodes",
    });
    spec.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    let image = |arch: &str| json!({ "id": format!("ami-{arch}"), "requirements": [{ "key": "kubernetes.io/arch", "operator": "In", "values": [arch] }] });
    let status = json!({
        "subnets": [{ "id": "subnet-a", "zone": ZONES[0] }, { "id": "subnet-b", "zone": ZONES[1] }],
        "securityGroups": [{ "id": "sg-1" }],
        "amis": [image("amd64"), image("arm64")],
        "instanceProfile": "nodes",
    });
    serde_json::from_value(json!({
        "apiVersion": "karpenter.k8s.aws/v1", "kind": "EC2NodeClass",
        "metadata": { "name": "default", "uid": "uid-1" }, "spec": spec, "status": status,
    }))
    .unwrap()
}

/// One on-demand instance of any type, in either zone.
pub fn request(cloud: &AwsCloud, class: EC2NodeClass) -> LaunchRequest {
    let options = cloud.instance_types(&class).into_iter().map(Arc::new).flat_map(|instance_type| {
        ZONES.map(|zone| LaunchOption {
            instance_type: instance_type.clone(),
            zone: zone.into(),
            price: 0.1,
            reservation: None,
        })
    });
    LaunchRequest {
        id: "launch-1".into(),
        count: 1,
        pool: "web".into(),
        options: options.collect(),
        class: Arc::new(class),
        labels: [("karpenter.sh/nodepool".into(), "web".into())].into(),
        taints: Vec::new(),
        capacity_type: CapacityType::OnDemand,
        dedicated: false,
        efa: false,
        enclave: false,
        overlaid: false,
        min_values_relaxed: false,
        all_or_nothing: false,
    }
}
