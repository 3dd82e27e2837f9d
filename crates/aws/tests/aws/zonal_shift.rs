use std::time::Duration;

use aws_sdk_arczonalshift::Client as Arc;
use joiner_cloud::Cloud;
use serde_json::{Value, json};

use crate::account::*;

const YEAR_2100: u64 = 4_102_444_800;

fn shift(zone: &str, status: &str, expiry: u64) -> Value {
    json!({
        "awayFrom": zone, "appliedStatus": status, "expiryTime": expiry, "startTime": 1,
        "zonalShiftId": "1", "resourceIdentifier": "arn:shop", "comment": "",
    })
}

#[tokio::test(start_paused = true)]
async fn applied_shifts_close_their_zones_through_an_outage_until_they_are_lifted() {
    let mut account = Account::new();
    account.settings.zonal_shift = true;
    let calls = serve!(account, Arc::get_managed_resource, |_, earlier| {
        let manual =
            [shift("az1", "APPLIED", YEAR_2100), shift("az2", "NOT_APPLIED", YEAR_2100), shift("az3", "APPLIED", 2)];
        let automatic = [shift("az4", "APPLIED", 0), shift("az5", "NOT_APPLIED", 0)];
        match earlier {
            0 => http(200, json!({ "appliedWeights": {}, "zonalShifts": manual, "autoshifts": automatic }).to_string()),
            1 => json_error("InternalServerException"),
            _ => http(200, json!({ "appliedWeights": {}, "zonalShifts": [] }).to_string()),
        }
    });
    let cloud = account.connect().await;
    for expected in [&["az1", "az4"][..], &["az1", "az4"], &[]] {
        assert_eq!(Vec::from_iter(cloud.survey(&class(json!({}))).await.unwrap().shifted_zones), expected);
        tokio::time::sleep(Duration::from_secs(30)).await;
    }
    assert_eq!((calls.count(), calls.all()[0].resource_identifier()), (3, Some("arn:shop")));
}

#[tokio::test(start_paused = true)]
async fn shifts_that_cannot_be_read_stop_the_start_only_when_they_are_asked_for() {
    let mut account = Account::new();
    serve!(account, Arc::get_managed_resource, |_, _| json_error("ResourceNotFoundException"));
    assert!(account.try_connect().await.is_ok());
    account.settings.zonal_shift = true;
    let error = account.try_connect().await.err().unwrap().to_string();
    assert!(error.contains("ENABLE_ZONAL_SHIFT") && error.contains("ResourceNotFoundException"), "{error}");
}
