//! The built binary, and a stand-in API server that lists the objects of a fixture.

use std::io::Write;
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::http::{Method, StatusCode, Uri};
use jiff::Timestamp;
use serde_json::{Value, json};
use tempfile::TempDir;

/// The moment that the fixtures are judged at.
pub const AT: &str = "--at=2025-06-01T12:00:00Z";

#[derive(Debug)]
pub struct Outcome {
    pub code: i32,
    pub out: String,
    pub err: String,
}

impl Outcome {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|_| panic!("{self:?}"))
    }

    /// For a snapshot.
    pub fn transcript(&self) -> String {
        format!("{}{}[exit {}]", self.out, self.err, self.code)
    }
}

/// It can find no cluster and no AWS account but those that a test gives it.
pub fn command(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_joiner"));
    command.env_clear().env("AWS_EC2_METADATA_DISABLED", "true").env("KUBECONFIG", "/no-such-kubeconfig");
    command.current_dir(env!("CARGO_MANIFEST_DIR")).args(arguments.split_whitespace());
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

pub fn finish(command: &mut Command, input: impl AsRef<[u8]>) -> Outcome {
    let mut child = command.spawn().unwrap();
    // It may have refused the input before reading all of it.
    let _ = child.stdin.take().unwrap().write_all(input.as_ref());
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Outcome { code: output.status.code().unwrap(), out: text(output.stdout), err: text(output.stderr) }
}

pub fn joiner(arguments: &str) -> Outcome {
    finish(&mut command(arguments), "")
}

pub fn plan(flags: &str, input: impl AsRef<[u8]>) -> Outcome {
    finish(&mut command(&format!("plan -f - {flags}")), input)
}

pub struct Stage {
    pub objects: Arc<Mutex<Vec<Value>>>,
    /// The method and path of every request.
    pub requests: Arc<Mutex<Vec<(Method, String)>>>,
    home: TempDir,
    server: String,
}

impl Stage {
    /// The cluster of `fixtures/cluster.yaml`, which Karpenter runs.
    pub fn karpenter() -> Self {
        let fixture = include_str!("fixtures/cluster.yaml").replace("NOW", &format!("{:.6}", Timestamp::now()));
        let objects = serde_saphyr::from_str::<Value>(&fixture).unwrap()["items"].as_array().unwrap().clone();
        Self::of(objects.into_iter().chain(joiner_api::crd::all().map(|crd| json!(crd))).collect())
    }

    fn of(objects: Vec<Value>) -> Self {
        let (objects, requests) = (Arc::new(Mutex::new(objects)), Arc::new(Mutex::new(Vec::new())));
        let (served, seen) = (objects.clone(), requests.clone());
        let router = Router::new().fallback(async move |method: Method, uri: Uri, body: String| {
            seen.lock().unwrap().push((method, uri.path().to_owned()));
            let (status, reply) = reply(&served.lock().unwrap(), uri.path(), &body);
            (status, reply.to_string())
        });
        let (server, home) = (serve(router), TempDir::new().unwrap());
        let context = |name: &str| json!({"name": name, "context": {"cluster": "it", "user": "it", "namespace": name}});
        let config = json!({
            "current-context": "shop",
            "contexts": [context("shop"), context("other")],
            "clusters": [{"name": "it", "cluster": {"server": server}}],
            "users": [{"name": "it", "user": {}}],
        });
        std::fs::write(home.path().join("config"), config.to_string()).unwrap();
        Self { objects, requests, home, server }
    }

    /// Sets the value at a JSON pointer, whose parent exists, in one object.
    pub fn set(&self, kind: &str, name: &str, pointer: &str, value: Value) {
        let mut objects = self.objects.lock().unwrap();
        let object = objects.iter_mut().find(|it| it["kind"] == kind && it["metadata"]["name"] == name).unwrap();
        let (parent, field) = pointer.rsplit_once('/').unwrap();
        object.pointer_mut(parent).unwrap()[field.replace("~1", "/")] = value;
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.home.path().join("config")
    }

    pub fn command(&self, arguments: &str) -> Command {
        let mut command = command(&format!("{arguments} {AT}"));
        command.env("KUBECONFIG", self.kubeconfig());
        command
    }

    pub fn joiner(&self, arguments: &str) -> Outcome {
        self.joiner_with(arguments, "")
    }

    pub fn joiner_with(&self, arguments: &str, input: &str) -> Outcome {
        let outcome = finish(&mut self.command(arguments), input);
        Outcome { out: outcome.out.replace(&self.server, "SERVER"), ..outcome }
    }
}

/// On loopback, until the tests end. Answers with the URL.
pub fn serve(router: Router) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async { axum::serve(tokio::net::TcpListener::from_std(listener).unwrap(), router).await })
    });
    url
}

fn reply(objects: &[Value], path: &str, body: &str) -> (StatusCode, Value) {
    let plural = |object: &Value| {
        let kind = object["kind"].as_str().unwrap().to_lowercase();
        format!("{kind}{}", if kind.ends_with('s') { "es" } else { "s" })
    };
    let is_forbidden = |it: &Value| it["kind"] == "Forbidden" && path.rsplit('/').next() == it["resource"].as_str();
    if objects.iter().any(is_forbidden) {
        let status = json!({"kind": "Status", "status": "Failure", "code": 403, "message": "forbidden"});
        return (StatusCode::FORBIDDEN, status);
    }
    let found = match path.rsplit('/').take(2).collect::<Vec<_>>()[..] {
        ["version", _] => {
            let blank =
                ["buildDate", "compiler", "gitCommit", "gitTreeState", "goVersion", "major", "minor", "platform"];
            Some(blank.map(|field| (field, "")).into_iter().chain([("gitVersion", "v1.34.1")]).collect())
        }
        // As under Karpenter's chart.
        ["subjectaccessreviews", _] => {
            let what = &serde_json::from_str::<Value>(body).unwrap()["spec"]["resourceAttributes"];
            let writes = what["verb"] == "create" || what["verb"] == "patch";
            let is_denied = (what["resource"] == "pods" && what["subresource"] != "eviction" && writes)
                || what["resource"] == "provisioningrequests"
                || what["resource"] == "podgroups";
            Some(json!({"status": {"allowed": !is_denied}}))
        }
        // Discovery knows the kinds that have objects.
        [version, group] if path == format!("/apis/{group}/{version}") => {
            let own = objects.iter().filter(|it| it["apiVersion"] == format!("{group}/{version}"));
            let resource = |it: &Value| json!({"name": plural(it), "kind": it["kind"], "singularName": "", "namespaced": true, "verbs": []});
            Some(
                json!({"groupVersion": format!("{group}/{version}"), "resources": own.map(resource).collect::<Vec<_>>()}),
            )
        }
        ["shadow", "proxy"] => objects.iter().find(|it| it["kind"] == "Report").cloned(),
        [name, "customresourcedefinitions"] => objects.iter().find(|it| it["metadata"]["name"] == name).cloned(),
        [collection, _] => {
            Some(json!({"items": objects.iter().filter(|it| plural(it) == collection).collect::<Vec<_>>()}))
        }
        _ => None,
    };
    let missing =
        json!({"kind": "Status", "status": "Failure", "code": 404, "reason": "NotFound", "message": "not found"});
    found.map_or((StatusCode::NOT_FOUND, missing), |found| (StatusCode::OK, found))
}
