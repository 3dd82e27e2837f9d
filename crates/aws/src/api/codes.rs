//! What AWS's error codes mean for the caller.

use joiner_cloud::CloudError;

// Joiner's own, for failures that carry no code from AWS.
pub const TIMEOUT: &str = "Timeout";
pub const UNREACHABLE: &str = "Unreachable";
pub const UNREADABLE: &str = "UnreadableAnswer";
pub const INCOMPLETE: &str = "IncompleteAnswer";

pub const SUBNET_FULL: &str = "InsufficientFreeAddressesInSubnet";
pub const NO_SPOT_ROLE: &str = "AuthFailure.ServiceLinkedRoleCreationNotPermitted";
pub const UNFULFILLABLE: &str = "UnfulfillableCapacity";
pub const TOKEN_REUSED: &str = "IdempotentParameterMismatch";

pub fn is_throttle(code: &str) -> bool {
    matches!(code, "RequestLimitExceeded" | "Throttling" | "ThrottlingException" | "EC2ThrottledException")
        || matches!(code, "RequestThrottled" | "TooManyRequestsException")
}

/// Whether the failure says nothing about the request itself.
pub fn is_transient(code: &str) -> bool {
    is_throttle(code)
        || matches!(code, TIMEOUT | UNREACHABLE | UNREADABLE | "RequestTimeout" | "RequestExpired")
        || matches!(code, "InternalError" | "InternalFailure" | "ServiceUnavailable" | "Unavailable" | "ServerInternal")
        // IAM's and EKS's words for the same.
        || matches!(code, "ServiceFailure" | "ServerException" | "ServiceUnavailableException")
}

pub fn is_missing_template(code: &str) -> bool {
    matches!(code, "InvalidLaunchTemplateName.NotFoundException" | "InvalidLaunchTemplateId.NotFound")
}

/// Whether the very same request will soon pass, once EC2 has caught up.
pub fn is_passing(code: &str, message: &str) -> bool {
    is_throttle(code) || is_missing_template(code) || message.contains("Invalid IAM Instance Profile")
}

pub fn is_denial(code: &str) -> bool {
    ["Unauthorized", "AccessDenied", "Forbidden"].iter().any(|part| code.contains(part))
}

pub fn is_quota(code: &str) -> bool {
    matches!(code, "MaxSpotInstanceCountExceeded" | "VcpuLimitExceeded")
}

/// Whether the code rules out an offering, or more, for a while.
pub fn is_shortage(code: &str) -> bool {
    is_quota(code)
        || (code.starts_with("Insufficient") && code.contains("Capacity"))
        || matches!(code, UNFULFILLABLE | "Unsupported" | "SpotMaxPriceTooLow" | "ReservationCapacityExceeded")
        || matches!(code, "InstanceLimitExceeded" | "MaxFleetCountExceeded")
}

/// Faults that no choice of offering gets round, besides those that have a [`launch_reason`].
pub fn is_about_class_or_account(code: &str) -> bool {
    let of_class =
        ["AMI", "BlockDeviceMapping", "Group", "KMSKey", "LaunchTemplate", "SecurityGroup", "Snapshot", "UserData"];
    code.strip_prefix("Invalid").is_some_and(|what| of_class.iter().any(|part| what.starts_with(part)))
        || matches!(code, "Blocked" | "OptInRequired" | "TagPolicyViolation")
}

/// Turns the failure with this code into `None`.
pub fn unless<T>(code: &str, outcome: Result<T, CloudError>) -> Result<Option<T>, CloudError> {
    match outcome {
        Err(error) if error.code == code => Ok(None),
        other => other.map(Some),
    }
}

/// The reason for a claim's `Launched` condition. Alerts match on these words, so they are Karpenter's.
pub fn launch_reason(text: &str) -> &'static str {
    const REASONS: [(&[&str], &str); 19] = [
        (&[NO_SPOT_ROLE], "SpotSLRCreationFailed"),
        (&["UnauthorizedOperation"], "Unauthorized"),
        (&["AccessDenied"], "Unauthorized"),
        (&["AuthFailure"], "Unauthorized"),
        (&["InvalidParameter", "belong to different networks"], "SecurityGroupSubnetVPCMismatch"),
        (&["iamInstanceProfile.name is invalid"], "InstanceProfileNameInvalid"),
        (&["InvalidLaunchTemplateId.NotFound"], "LaunchTemplateNotFound"),
        (&["InvalidLaunchTemplateName.NotFound"], "LaunchTemplateNotFound"),
        (&["User data is limited to"], "UserDataSizeLimitExceeded"),
        (&["InvalidAMIID.Malformed"], "InvalidAMIID"),
        (&["InvalidAMIID.NotFound"], "AMINotFound"),
        (&["RequestLimitExceeded"], "RequestLimitExceeded"),
        (&["InternalError"], "InternalError"),
        (&["not eligible for Free Tier"], "FreeTierIneligible"),
        (&["MaxFleetCountExceeded"], "FleetQuotaExceeded"),
        (&["PendingVerification"], "AccountPendingVerification"),
        (&["MaxSpotInstanceCountExceeded"], "SpotQuotaExceeded"),
        (&["VcpuLimitExceeded"], "VCPULimitExceeded"),
        (&[SUBNET_FULL], SUBNET_FULL),
    ];
    let found = REASONS.iter().find(|(words, _)| words.iter().all(|word| text.contains(word)));
    match found.map_or("LaunchFailed", |(_, reason)| reason) {
        "Unauthorized" if text.contains("Not authorized for images") && !text.contains("explicit deny") => {
            "AMIAuthorizationFailure"
        }
        reason => reason,
    }
}
