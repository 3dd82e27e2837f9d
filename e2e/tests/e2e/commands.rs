//! The commands that read a cluster, beside the controller whose decisions they tell. They share one control plane.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use joiner_api::{NodeClaim, labels};
use joiner_e2e::manifests::{self, Manifest};
use joiner_e2e::{Scene, binary, project_path, until};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::ResourceExt;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::Command;

/// The exit code and the JSON of a command, which is run as `kubectl joiner`.
async fn ask(scene: &Scene, arguments: &str, files: &[&Path]) -> Result<(i32, Value)> {
    let plugins = TempDir::new()?;
    std::os::unix::fs::symlink(binary()?, plugins.path().join("kubectl-joiner"))?;
    let mut command = Command::new(scene.tools().join("kubectl"));
    command.env_clear().env("PATH", plugins.path()).env("AWS_EC2_METADATA_DISABLED", "true");
    command
        .arg("joiner")
        .args(arguments.split(' '))
        .args(files)
        .args(["-o", "json", "--kubeconfig"])
        .arg(scene.kubeconfig());
    let output = command.output().await?;
    let answer = serde_json::from_slice(&output.stdout).with_context(|| format!("{arguments}: {output:?}"))?;
    Ok((output.status.code().context("it was killed")?, answer))
}

fn each<'a>(list: &'a Value, field: &'a str) -> impl Iterator<Item = &'a Value> {
    list.as_array().into_iter().flatten().map(move |item| &item[field])
}

fn sorted(items: impl Iterator<Item = Value>) -> Vec<String> {
    let mut texts: Vec<_> = items.map(|item| item.to_string()).collect();
    texts.sort();
    texts
}

/// The sample pool, which keeps its nodes.
fn pool() -> Result<Manifest> {
    let sample = serde_saphyr::from_str(&std::fs::read_to_string(project_path("config/samples/nodepool.yaml"))?)?;
    Ok(Manifest(sample).set("spec.disruption", "{consolidateAfter: Never, budgets: [{nodes: '0'}]}"))
}

#[tokio::test]
async fn commands_foretell_and_explain_what_the_controller_does() -> Result<()> {
    let (mut scene, folder) = (Scene::without_joiner().await?, TempDir::new()?);
    let (pool_file, workload) = (folder.path().join("pool.json"), project_path("config/samples/workload.yaml"));
    std::fs::write(&pool_file, pool()?.to_string())?;
    scene.apply(pool()?).await?;
    scene.apply_path(&workload).await?;
    until("the scheduler has turned down every pod", async || {
        Ok(ask(&scene, "plan --cluster", &[]).await?.1["summary"]["pods"] == 33)
    })
    .await?;
    let (code, diagnosis) = ask(&scene, "doctor --no-aws", &[]).await?;
    assert!(code == 1 && diagnosis.to_string().contains("nobody holds the leader's Lease"), "{diagnosis:#}");
    let (_, of_files) = ask(&scene, "plan -f", &[&pool_file, &workload]).await?;
    let (_, of_cluster) = ask(&scene, "plan --cluster", &[]).await?;

    scene.add_replica("joiner-0", &[]).await?;
    let fleet = scene.settled().await?;
    // kube-scheduler may yet strand a pod, which then gets a node in a second launch.
    let first_node = scene.list::<Node>().await?.iter().filter_map(ResourceExt::creation_timestamp).min();
    let mut first_launch = fleet.claims.clone();
    first_launch.retain(|claim| claim.creation_timestamp() <= first_node);
    for plan in [of_files, of_cluster] {
        plan_matches_the_claims(&plan, &first_launch);
    }
    let (_, top) = ask(&scene, "top", &[]).await?;
    assert_eq!([&top["total"]["nodes"], &top["total"]["pods"]], [fleet.nodes.len(), 33]);
    assert!((top["total"]["hourlyCost"].as_f64().unwrap_or(0.0) - fleet.hourly_cost()).abs() < 1e-4, "{top:#}");
    assert_eq!(top["pools"][0]["owner"], "joiner-0");

    let (_, node) = ask(&scene, &format!("explain node {}", fleet.nodes[0].name), &[]).await?;
    assert!(node["state"] == "Staying" && node["advice"].to_string().contains("consolidateAfter"), "{node:#}");
    doctor_reviews_rights(&scene).await?;
    plan_foretells_drift(&scene, &pool_file).await?;
    explain_agrees_with_the_event(&scene).await
}

fn plan_matches_the_claims(plan: &Value, claims: &[NodeClaim]) {
    let planned = plan["nodes"].as_array().into_iter().flatten();
    let planned =
        planned.map(|node| json!([node["pool"], node["instanceType"], node["capacityType"], node["requests"]]));
    let made = claims.iter().map(|claim| {
        let label = |key| claim.labels().get(key);
        json!([
            label(labels::NODE_POOL),
            label(labels::INSTANCE_TYPE),
            label(labels::CAPACITY_TYPE),
            claim.spec.resources.requests
        ])
    });
    assert_eq!(sorted(planned), sorted(made));
}

async fn doctor_reviews_rights(scene: &Scene) -> Result<()> {
    let (code, diagnosis) = ask(scene, "doctor --no-aws", &[]).await?;
    ensure!(code == 0, "{diagnosis:#}");
    let (code, diagnosis) = ask(scene, "doctor --no-aws --service-account default:default", &[]).await?;
    ensure!(code == 1 && diagnosis.to_string().contains("create/patch/delete nodeclaims"), "{diagnosis:#}");
    Ok(())
}

async fn plan_foretells_drift(scene: &Scene, file: &Path) -> Result<()> {
    ensure!(ask(scene, "plan --cluster --max-drift 0 -f", &[file]).await?.0 == 0, "the same pool drifts nodes");
    let edited = pool()?.set("spec.template.metadata", "{labels: {team: web}}");
    std::fs::write(file, edited.to_string())?;
    let (_, plan) = ask(scene, "plan --cluster -f", &[file]).await?;
    let foretold = sorted(each(&plan["cluster"]["drift"], "nodeClaim").cloned());
    ensure!(!foretold.is_empty(), "{plan:#}");
    scene.apply(edited).await?;
    until("the controller marks those claims", async || {
        let claims = scene.list::<NodeClaim>().await?.into_iter().map(|claim| json!(claim));
        let marked = claims.filter(|claim| each(&claim["status"]["conditions"], "type").any(|kind| kind == "Drifted"));
        Ok(sorted(marked.map(|claim| claim["metadata"]["name"].clone())) == foretold)
    })
    .await
}

async fn explain_agrees_with_the_event(scene: &Scene) -> Result<()> {
    scene.apply(manifests::deployment("giant", 1, "5000", "1Gi")).await?;
    let event = scene.event("FailedScheduling", "no instance type has room").await?;
    let pod = scene.fleet().await?.waiting.first().context("no pod waits")?.name_any();
    let (_, explanation) = ask(scene, &format!("explain pod/{pod}"), &[]).await?;
    let reason = explanation["reasons"][0]["text"].as_str().context("there is no reason")?;
    ensure!(explanation["state"] == "Unschedulable" && event.contains(reason), "{event}\n{explanation:#}");
    Ok(())
}

#[tokio::test]
async fn a_roll_is_paused_followed_to_its_end_and_found_in_the_history() -> Result<()> {
    let scene = Scene::start(&[]).await?;
    let pool = manifests::pool_buying("default", "c6g.large", "on-demand");
    scene.apply_all([pool.clone(), manifests::deployment("web", 2, "1", "1Gi")]).await?;
    let before = scene.settled().await?;
    let (node, pod) = (&before.nodes[0].name, scene.list::<Pod>().await?[0].name_any());

    assert!(ask(&scene, "pause defualt", &[]).await.is_err_and(|it| it.to_string().contains("did you mean")));
    let (code, paused) = ask(&scene, "pause --for 1h --reason drill", &[]).await?;
    assert_eq!((code, &paused["paused"]["default"]["reason"]), (0, &json!("drill")));
    let (_, shorter) = ask(&scene, "pause --for 1s", &[]).await?;
    assert_eq!(shorter["paused"], paused["paused"]);
    scene.apply(pool.set("spec.template.metadata", "{labels: {release: two}}")).await?;
    scene.event("DisruptionBlocked", "(drill)").await?;
    let (code, rollout) = ask(&scene, "rollout", &[]).await?;
    let roll = &rollout["rolls"][0];
    assert_eq!((code, &roll["state"], &roll["left"]), (0, &json!("Paused"), &json!(2)), "{rollout:#}");
    assert_eq!(roll["causes"], json!(["label release=two"]));
    assert!(roll["secondsLeft"].as_i64() > Some(3500), "{rollout:#}");
    for command in ["top", "doctor --no-aws", "explain nodepool default", &format!("explain node {node}")] {
        let (_, answer) = ask(&scene, command, &[]).await?;
        assert!(answer.to_string().contains("(drill)"), "{command}: {answer:#}");
    }
    assert_eq!(ask(&scene, "explain ec2nodeclass default", &[]).await?.1["state"], "Rolling");

    assert_eq!(ask(&scene, "resume default", &[]).await?.1["paused"], json!({}));
    let mut watch = Command::new(binary()?);
    let watched =
        watch.args(["rollout", "--watch", "--timeout", "4m", "--kubeconfig"]).arg(scene.kubeconfig()).output().await?;
    assert!(
        watched.status.success() && String::from_utf8_lossy(&watched.stdout).contains("Done: 2 of 2"),
        "{watched:?}"
    );
    let successor = scene.settled().await.and(scene.list::<Pod>().await)?[0].name_any();
    for name in [&pod, &successor] {
        let (_, history) = ask(&scene, &format!("history --pod {name}"), &[]).await?;
        assert!(history["answer"].to_string().contains("drifted: the NodePool's template has changed"), "{history:#}");
    }
    assert_eq!(ask(&scene, &format!("explain node {node}"), &[]).await?.1["state"], "Gone");

    let (_, cost) = ask(&scene, "cost --by label=app", &[]).await?;
    let hourly = |part: &Value| part["hourly"].as_f64().unwrap_or(f64::NAN);
    assert_eq!((&cost["shares"][0]["name"], &cost["shares"][0]["pods"]), (&json!("web"), &json!(2)));
    assert!((hourly(&cost["shares"][0]) + hourly(&cost["idle"]) - hourly(&cost["bill"])).abs() < 1e-5, "{cost:#}");
    ask(&scene, "resume", &[]).await.map(drop)
}
