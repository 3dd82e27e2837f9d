//! The fields of Kubernetes 1.37's KubeletConfiguration, and their types. A kubelet does not start on a wrong type.

use serde_json::{Map, Value};

use super::fault;
use crate::duration::parse_go;

#[derive(Clone, Copy)]
enum Kind {
    Flag,
    Int32,
    Int64,
    Number,
    Text,
    Duration,
    /// Its own fields are not checked.
    Any,
    List(&'static Kind),
    Map(&'static Kind),
    Object(Fields),
}

/// The names of each kind, with spaces between.
type Fields = &'static [(Kind, &'static str)];

use Kind::{Any, Duration, Flag, Int32, Int64, List, Number, Object, Text};

const KUBELET: Fields = &[
    (
        Flag,
        "cgroupsPerQOS cpuCFSQuota enableContentionProfiling enableControllerAttachDetach enableDebugFlagsHandler \
         enableDebuggingHandlers enableProfilingHandler enableServer enableSystemLogHandler enableSystemLogQuery \
         failCgroupV1 failSwapOn kernelMemcgNotification localStorageCapacityIsolation makeIPTablesUtilChains \
         mergeDefaultEvictionSettings protectKernelDefaults registerNode rotateCertificates runOnce seccompDefault \
         serializeImagePulls serverTLSBootstrap singleProcessOOMKill",
    ),
    (
        Int32,
        "containerLogMaxFiles containerLogMaxWorkers eventBurst eventRecordQPS evictionMaxPodGracePeriod healthzPort \
         imageGCHighThresholdPercent imageGCLowThresholdPercent iptablesDropBit iptablesMasqueradeBit kubeAPIBurst \
         kubeAPIQPS maxParallelImagePulls maxPods nodeLeaseDurationSeconds nodeStatusMaxImages oomScoreAdj \
         podsPerCore port readOnlyPort registryBurst registryPullQPS",
    ),
    (Int64, "maxOpenFiles podPidsLimit"),
    (Number, "memoryThrottlingFactor"),
    (
        Text,
        "address apiVersion cgroupDriver cgroupRoot clusterDomain configMapAndSecretChangeDetectionStrategy \
         containerLogMaxSize containerRuntimeEndpoint contentType cpuManagerPolicy hairpinMode healthzBindAddress \
         imagePullCredentialsVerificationPolicy imageServiceEndpoint kind kubeReservedCgroup kubeletCgroups \
         memoryManagerPolicy memoryReservationPolicy podCIDR podLogsDir providerID reservedSystemCPUs resolvConf \
         showHiddenMetricsForVersion staticPodPath staticPodURL systemCgroups systemReservedCgroup tlsCertFile \
         tlsMinVersion tlsPrivateKeyFile topologyManagerPolicy topologyManagerScope volumePluginDir",
    ),
    (
        Duration,
        "containerLogMonitorInterval cpuCFSQuotaPeriod cpuManagerReconcilePeriod evictionPressureTransitionPeriod \
         fileCheckFrequency httpCheckFrequency imageMaximumGCAge imageMinimumGCAge nodeStatusReportFrequency \
         nodeStatusUpdateFrequency runtimeRequestTimeout shutdownGracePeriod shutdownGracePeriodCriticalPods \
         streamingConnectionIdleTimeout syncFrequency volumeStatsAggPeriod",
    ),
    (
        List(&Text),
        "allowedUnsafeSysctls clusterDNS enforceNodeAllocatable preloadedImagesVerificationAllowlist tlsCipherSuites",
    ),
    (List(&Int32), "tlsCurvePreferences"),
    (
        Kind::Map(&Text),
        "cpuManagerPolicyOptions defaultPodSysctls evictionHard evictionMinimumReclaim evictionSoft \
         evictionSoftGracePeriod kubeReserved qosReserved systemReserved topologyManagerPolicyOptions",
    ),
    (Kind::Map(&Flag), "featureGates"),
    (Kind::Map(&List(&Text)), "staticPodURLHeader"),
    (Any, "registerWithTaints"),
    (
        Object(&[
            (Object(&[(Text, "clientCAFile")]), "x509"),
            (Object(&[(Flag, "enabled"), (Duration, "cacheTTL")]), "webhook"),
            (Object(&[(Flag, "enabled")]), "anonymous"),
        ]),
        "authentication",
    ),
    (
        Object(&[(Text, "mode"), (Object(&[(Duration, "cacheAuthorizedTTL cacheUnauthorizedTTL")]), "webhook")]),
        "authorization",
    ),
    (Object(&[(Duration, "maxContainerRestartPeriod")]), "crashLoopBackOff"),
    (Object(&[(Text, "format"), (Int32, "verbosity"), (Any, "flushFrequency options vmodule")]), "logging"),
    (Object(&[(Text, "swapBehavior")]), "memorySwap"),
    (Object(&[(Text, "endpoint"), (Int32, "samplingRatePerMillion")]), "tracing"),
    (Object(&[(Int64, "idsPerPod")]), "userNamespaces"),
    (List(&Object(&[(Int32, "numaNode"), (Kind::Map(&Any), "limits")])), "reservedMemory"),
    (List(&Object(&[(Int32, "priority"), (Int64, "shutdownGracePeriodSeconds")])), "shutdownGracePeriodByPodPriority"),
];

/// Notes each field that the kubelet does not have, or that has another type.
pub fn check(settings: &Map<String, Value>, faults: &mut Vec<String>) {
    check_object(KUBELET, settings, "", faults);
}

fn check_object(fields: Fields, object: &Map<String, Value>, prefix: &str, faults: &mut Vec<String>) {
    for (name, value) in object {
        let mut known = fields.iter().flat_map(|&(kind, names)| names.split_whitespace().map(move |own| (kind, own)));
        let field = format!("{prefix}{name}");
        match known.find(|(_, own)| own.eq_ignore_ascii_case(name)) {
            Some((kind, own)) if own == name => kind.check(value, &field, faults),
            Some((_, own)) => faults.push(fault(&field, &format!("there is no such field; did you mean {own:?}?"))),
            None => faults.push(fault(&field, "the kubelet has no such field; set a newer one in spec.userData")),
        }
    }
}

impl Kind {
    fn check(self, value: &Value, field: &str, faults: &mut Vec<String>) {
        match (self, value) {
            (Any, _) | (_, Value::Null) | (Flag, Value::Bool(_)) | (Number, Value::Number(_)) => {}
            (Text, Value::String(_)) => {}
            (Int32, _) if value.as_i64().is_some_and(|number| i32::try_from(number).is_ok()) => {}
            (Int64, _) if value.is_i64() => {}
            (Duration, Value::String(text)) if parse_go(text).is_ok() => {}
            (List(each), Value::Array(items)) => {
                items.iter().zip(0..).for_each(|(item, index)| each.check(item, &format!("{field}[{index}]"), faults));
            }
            // The named maps would not read with a null in them, and would then go unjudged.
            (Kind::Map(each), Value::Object(entries)) if !entries.values().any(Value::is_null) => {
                entries.iter().for_each(|(key, entry)| each.check(entry, &format!("{field}.{key}"), faults));
            }
            (Object(fields), Value::Object(entries)) => check_object(fields, entries, &format!("{field}."), faults),
            _ => faults.push(fault(field, &format!("must be {}", self.description()))),
        }
    }

    fn description(self) -> &'static str {
        match self {
            Flag => "true or false",
            Int32 => "a whole number of 32 bits",
            Int64 => "a whole number",
            Number => "a number",
            Text => "a string",
            Duration => "a duration such as 1m30s",
            List(_) => "a list",
            Kind::Map(_) => "a map with a value for each key",
            Object(_) | Any => "an object",
        }
    }
}
