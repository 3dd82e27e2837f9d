//! Whatever the API server accepts, the planner answers without a panic, and the checker accepts the answer.

use joiner_api::labels::{self, CAPACITY_TYPE, HOSTNAME, INSTANCE_TYPE, ZONE};
use joiner_api::validation::validate_pool;
use joiner_planner::disruption::{self, Reason, drift};
use joiner_planner::schedule;
use serde_json::{Value, json};

use crate::fixtures::*;
use crate::written_claim::assert_any_crd_takes;

const CPUS: &str = "karpenter.k8s.aws/instance-cpu";
const KEYS: [&str; 12] = [
    ZONE,
    HOSTNAME,
    CAPACITY_TYPE,
    INSTANCE_TYPE,
    CPUS,
    labels::NODE_POOL,
    labels::TENANCY,
    labels::RESERVATION_ID,
    labels::PLACEMENT_GROUP_PARTITION,
    "karpenter.k8s.aws/instance-capability-flex",
    "team",
    "shard",
];
const VALUES: [&str; 12] = ["", "a", "b", "x", "0", "4", "007", "spot", "on-demand", "m.4", "default", "dedicated"];
const BOUNDS: [&str; 6] = ["0", "1", "3", "9223372036854775806", "9223372036854775807", "0004"];
const AMOUNTS: [&str; 12] =
    ["0", "1n", "1m", "1", "3", "1Ki", "1Gi", "1Pi", "4Ei", "9223372036854775807", "1e30", "1e2147483647"];
const RESOURCES: [&str; 7] =
    ["cpu", "cpu", "memory", "ephemeral-storage", "hugepages-2Mi", "nvidia.com/gpu", "example.com/dongle"];
const INTEGERS: [i32; 5] = [1, 1, 2, 100, i32::MAX];
const SPANS: [&str; 5] = ["0s", "1s", "Never", "2562048h", "99999999999999999999999999999999999999999999h"];
const APPS: [&str; 3] = ["web", "db", "odd"];

/// Mostly a few, and now and then about as many as the limits allow.
fn many(dice: &mut Dice) -> usize {
    if dice.below(25) == 0 { dice.pick(&[33, 100, 101]) } else { dice.below(3) }
}

fn number(dice: &mut Dice) -> String {
    let long = ["9".repeat(400), format!("1{}", "0".repeat(300)), format!("0.{}1", "0".repeat(320))];
    let short = ["0", "0.000000001", "0.0001", "0.5", "1000", "1000000", "1000001"].map(String::from);
    dice.pick(&[&long[..], &short].concat())
}

fn requirement(dice: &mut Dice, operators: &[&'static str]) -> (&'static str, &'static str, Vec<&'static str>) {
    let operator = dice.pick(operators);
    let values = match operator {
        "In" | "NotIn" => (0..=dice.below(4)).map(|_| dice.pick(&VALUES)).collect(),
        "Exists" | "DoesNotExist" => Vec::new(),
        _ => vec![dice.pick(&BOUNDS)],
    };
    (dice.pick(&KEYS), operator, values)
}

const OF_PODS: [&str; 6] = ["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"];
const OF_POOLS: [&str; 8] = ["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt", "Gte", "Lte"];

fn node_term(dice: &mut Dice) -> Value {
    let expressions = (0..dice.below(3)).map(|_| requirement(dice, &OF_PODS));
    let expressions: Vec<_> = expressions.map(|(key, operator, values)| expression(key, operator, &values)).collect();
    json!({ "matchExpressions": expressions })
}

fn pod_term(dice: &mut Dice) -> Value {
    let mut term = term(dice.pick(&KEYS), dice.pick(&APPS));
    if dice.chance(0.2) {
        term["labelSelector"] = dice.pick(&[Value::Null, json!({})]);
    }
    term
}

fn odd_pod(dice: &mut Dice, name: &str) -> PodBuilder {
    let mut pod = dice.sized_pod(name).label("app", dice.pick(&APPS));
    for _ in 0..=dice.below(3) {
        let feature = dice.below(11);
        for index in 0..many(dice) {
            pod = match feature {
                0 | 1 => pod.request(dice.pick(&RESOURCES), dice.pick(&AMOUNTS)),
                2 => pod.node_term(node_term(dice)),
                3 => pod.prefer(dice.pick(&[1, 100]), dice.pick(&KEYS), dice.pick(&VALUES)),
                4 if dice.below(2) == 0 => pod.near(pod_term(dice)),
                4 => pod.prefer_near(100, pod_term(dice)),
                5 if dice.below(2) == 0 => pod.apart(pod_term(dice)),
                5 => pod.prefer_apart(1, pod_term(dice)),
                6 => {
                    let patch = json!({ "maxSkew": dice.pick(&INTEGERS), "minDomains": dice.pick(&INTEGERS) });
                    pod.spread_with(spread(dice.pick(&KEYS), dice.pick(&APPS)), patch)
                }
                7 => pod.toleration(json!({ "operator": "Exists" })).host_port(u16::MAX - index as u16),
                8 => pod.mount(&format!("odd-{}", dice.below(3))),
                9 => pod
                    .spec(json!({ "priority": dice.pick(&[i32::MIN, 1_000_000_000]) }))
                    .spec(json!({ "terminationGracePeriodSeconds": dice.pick(&[0, i64::MAX]) }))
                    .annotate(labels::annotations::POD_DELETION_COST, &dice.pick(&[i32::MIN, i32::MAX]).to_string()),
                _ => pod.cpu("0").memory("0").annotate(labels::annotations::DO_NOT_DISRUPT, dice.pick(&SPANS)),
            };
        }
    }
    pod
}

fn odd_pool(dice: &mut Dice, name: &str) -> PoolBuilder {
    let mut pool = pool(name).capacity_types(dice.pick(&[&["on-demand"][..], &["reserved", "spot", "on-demand"]]));
    for _ in 0..=dice.below(4) {
        let annotated = |pool: PoolBuilder, key: &str, value: String| {
            pool.patch(json!({ "metadata": { "annotations": { format!("joiner.sh/{key}"): value } } }))
        };
        pool = match dice.below(11) {
            0 | 1 => {
                let (key, operator, values) = requirement(dice, &OF_POOLS);
                pool.require(key, operator, &values)
            }
            2 => pool.limit(
                dice.pick(&["cpu", "memory", "nodes"]),
                &(dice.pick(&["", "-"]).to_owned() + dice.pick(&AMOUNTS)),
            ),
            3 => pool.min_values(dice.pick(&[INSTANCE_TYPE, CPUS, "team"]), dice.pick(&[1, 2, 50])),
            4 => pool.template(json!({ "expireAfter": dice.pick(&SPANS) })).consolidate_after(dice.pick(&SPANS)),
            5 => pool.budget(dice.pick(&["0", "100%", "99999999999999999999999"])).policy("Balanced"),
            6 => (0..many(dice).min(100)).fold(pool, |pool, index| pool.label(&format!("l{index}"), "")),
            7 => {
                let plan = format!("savings-plan hourly={} discount={}%", number(dice), dice.pick(&["0", "98.9999"]));
                let held = format!("reserved-instances type=m.4 count={}", dice.pick(&[0, 1, u32::MAX]));
                annotated(pool, "commitment-odd", dice.pick(&[plan, held]))
            }
            8 => {
                let most = [format!("cpu={}", dice.pick(&AMOUNTS)), format!("dollars-per-hour={}", number(dice))];
                annotated(annotated(pool, "limit-group", "odd".into()), "limit-group-max", dice.pick(&most))
            }
            9 => annotated(pool, dice.pick(&["expire-after", "consolidate-min-age"]), dice.pick(&SPANS).into()),
            _ => annotated(pool, "eviction-price", number(dice)),
        };
    }
    let pool = pool.weight(dice.pick(&[1, 100]));
    if validate_pool(&pool.build().object.spec).is_ok() { pool } else { pool.not_ready() }
}

fn odd_overlay(dice: &mut Dice, name: &str) -> OverlayBuilder {
    let mut overlay = overlay(name).weight(dice.pick(&[1, 2, 10_000]));
    if dice.below(3) > 0 {
        let (key, value) = dice.node_label();
        overlay = overlay.require(key, "In", &[value]);
    }
    match dice.below(6) {
        0 | 1 => overlay.price(&number(dice)),
        2 => overlay.adjust(&format!("{}{}", dice.pick(&["+", "-"]), number(dice))),
        3 => overlay.adjust(&[format!("+{}%", number(dice)), "-100%".into()][dice.below(2)]),
        _ => {
            overlay.capacity(dice.pick(&RESOURCES[4..]), &(dice.pick(&["", "", "-"]).to_owned() + dice.pick(&AMOUNTS)))
        }
    }
}

fn add_oddities(dice: &mut Dice, cluster: &mut Cluster, generation: &str) {
    for index in 0..=dice.below(5) {
        let name = format!("{generation}-{index}");
        match dice.below(12) {
            0 | 1 => cluster.add(odd_pool(dice, &name)),
            2..=4 => cluster.add(odd_overlay(dice, &name)),
            5 => cluster.add(daemon_set(pod(&name).cpu("10m").request(dice.pick(&RESOURCES), dice.pick(&AMOUNTS)))),
            6 => {
                cluster.add(workload("Deployment", &name, i32::MAX.unsigned_abs(), &odd_pod(dice, &name)));
                let source = json!({ "apiGroup": "apps", "kind": "Deployment", "name": name });
                let limits = json!({ "pods": dice.pick(&["0", "3"]), "cpu": dice.pick(&AMOUNTS) });
                let spec = json!({ "scalableRef": source, "percentage": dice.pick(&INTEGERS), "limits": limits });
                cluster.add(buffer(&name, spec));
            }
            7 => {
                let nodes: Vec<_> = cluster.snapshot.nodes().keys().cloned().collect();
                let bound = json!({ "nodeName": dice.pick(&[nodes, vec!["gone".into()]].concat()) });
                cluster.add(odd_pod(dice, &name).on("any").spec(bound).replicas(dice.pick(&[1, 3])));
            }
            _ => cluster.add(odd_pod(dice, &name).replicas(dice.pick(&[1, 2, 7]))),
        }
    }
}

#[test]
fn any_valid_objects_get_an_answer_that_the_checker_accepts() {
    for_seeds(100, |dice| {
        let mut cluster = dice.running_cluster();
        for index in 0..3 {
            let terms: Vec<_> = (0..=many(dice)).map(|_| node_term(dice)).collect();
            let affinity = json!({ "spec": { "nodeAffinity": { "required": { "nodeSelectorTerms": terms } } } });
            cluster.add(volume(&format!("odd-{index}")).patch_volume(affinity));
        }
        add_oddities(dice, &mut cluster, "odd");
        dice.add_workloads(&mut cluster, "new");
        let catalog = cluster.catalog();
        for class in cluster.snapshot.pod_classes() {
            schedule::route(&cluster.snapshot, &catalog, class);
        }
        schedule::buffer_statuses(cluster.inputs(&catalog));
        let plan = cluster.plan();
        plan.launches.iter().for_each(assert_any_crd_takes);

        for key in cluster.snapshot.buffers().clone().keys() {
            cluster.snapshot.remove_buffer(key);
        }
        let plan = cluster.plan();
        cluster.fulfil(&plan.launches, &plan.placements);
        for index in 0..dice.below(3) {
            cluster.add(odd_overlay(dice, &format!("late-{index}")));
        }
        let catalog = cluster.catalog();
        let judge = drift::Judge::new(&cluster.snapshot, &catalog, NOW);
        for claim in cluster.snapshot.claims().values() {
            judge.verdict(claim, None);
        }
        for reason in [Reason::Empty, Reason::Drifted, Reason::Underutilized] {
            let round = disruption::propose(cluster.inputs(&catalog), reason, &cluster.allowing(usize::MAX));
            // A node whose pods weigh nothing leaves as empty, with no record of where they go.
            let moves = if reason == Reason::Empty { &[][..] } else { &round.proposals };
            assert_accepted(&check_proposals(cluster.inputs(&catalog), moves));
        }
    });
}
