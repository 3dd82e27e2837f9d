use std::time::Duration;

use jiff::civil::date;
use joiner_api::NodePool;
use joiner_api::tuning::{self, Freeze, GroupMax, Jitter, Tuning};
use proptest::prelude::*;

/// The keys lack their `joiner.sh/`.
fn tuned(annotations: &[(&str, &str)]) -> Tuning {
    let mut pool = NodePool::new("default", crate::pool("expireAfter: 720h"));
    let pairs = annotations.iter().map(|(key, value)| (format!("joiner.sh/{key}"), value.to_string()));
    pool.metadata.annotations = Some(pairs.collect());
    Tuning::of(&pool)
}

#[test]
fn good_values_are_read() {
    let tuning = tuned(&[
        ("budget-time-zone", "america/new_york"),
        ("budget-nodes-per-hour", " 0 "),
        ("expire-after", "1d12h"),
        ("expire-jitter", "2h"),
        ("eviction-price", "$0.10"),
        ("headroom", "25%"),
        ("evict-surge", "true"),
        ("recent-disruptions", "{}"),
    ]);
    assert_eq!(tuning.bad, []);
    assert_eq!(tuning.time_zone().iana_name(), Some("America/New_York"));
    assert_eq!(tuning.budget_nodes_per_hour, Some(0));
    assert_eq!(tuning.expire_after, Some(Duration::from_hours(36)));
    assert_eq!(tuning.expire_jitter, Jitter::Length(Duration::from_hours(2)));
    assert_eq!((tuning.eviction_price, tuning.headroom), (Some(0.1), Some(0.25)));
    assert!(tuning.evict_surge);
}

#[test]
fn a_bad_value_is_listed_and_leaves_the_default() {
    let table = [
        ("budget-time-zone", "Mars/Olympus"),
        ("budget-timezone", "UTC"),
        ("budget-freeze", "2030-02-30"),
        ("budget-freeze", "2030-03-02..2030-03-01"),
        ("budget-freeze", "2030-03-02T10:00"),
        ("budget-nodes-per-hour", "-1"),
        ("budget-zones-at-once", "0"),
        ("expire-after", "0s"),
        ("expire-after", "-1h"),
        ("expire-after", "40d"),
        ("expire-jitter", "10%"),
        ("consolidate-min-saving", "5%"),
        ("eviction-price", "-1"),
        ("eviction-price", "$NaN"),
        ("headroom", "101%"),
        ("consolidate-min-age", "soon"),
        ("evict-surge", "yes"),
        ("limit-group", "Team A"),
        ("limit-group-max", "cpu=10"),
    ];
    for (key, value) in table {
        let tuning = tuned(&[(key, value)]);
        let [bad] = &tuning.bad[..] else { panic!("{key}: {:?}", tuning.bad) };
        assert!(bad.to_string().starts_with(&format!("joiner.sh/{key}: {value:?} is ignored: ")), "{bad}");
        assert_eq!(Tuning { bad: Vec::new(), ..tuning }, Tuning::default(), "{key}");
    }
}

#[test]
fn the_option_of_a_class_is_not_taken_in_silence_on_a_pool() {
    let said: Vec<_> = tuned(&[("image-min-age", "7d")]).bad.iter().map(ToString::to_string).collect();
    assert_eq!(said, [r#"joiner.sh/image-min-age: "7d" is ignored: it belongs on the EC2NodeClass"#]);
}

#[test]
fn the_good_entries_of_a_list_still_count() {
    let tuning = tuned(&[("budget-freeze", "2030-11-29, soon,\n12-24..01-02")]);
    let freezes: Vec<_> = tuning.budget_freeze.iter().map(Freeze::to_string).collect();
    assert_eq!(freezes, ["2030-11-29", "12-24..01-02"]);
    assert_eq!(tuning.bad[0].value, "soon");
    let days = [date(2040, 12, 23), date(2040, 12, 24), date(2041, 1, 2), date(2041, 1, 3)];
    assert_eq!(days.map(|day| tuning.budget_freeze[1].covers(day)), [false, true, true, false]);
}

#[test]
fn a_limit_is_for_each_group_unless_it_names_one() {
    let max = "nodes=50,gpus=1; gpus: nvidia.com/gpu=8, nodes=5; all: dollars-per-hour=25.5";
    let tuning = tuned(&[("limit-group", "gpus, all"), ("limit-group-max", max)]);
    let groups: Vec<_> = tuning.limit_groups.iter().map(|group| (group.name.as_str(), group.max.clone())).collect();
    let max = |text: &str| text.parse::<GroupMax>().unwrap();
    assert_eq!(groups, [("all", max("nodes=50,dollars-per-hour=25.5")), ("gpus", max("nodes=5,nvidia.com/gpu=8"))]);
    assert_eq!(tuning.bad[0].value, "gpus=1");
    assert_eq!(max("cpu=1.5").resources.get("cpu"), 1500);
    assert!("cpu=1,memory=-1".parse::<GroupMax>().is_err());
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn no_text_panics_or_reaches_a_terminal_unescaped(text in "([0-9]{0,30}[-.,;:=%$dhms\u{1b}é]{0,2}|cpu=|[a-c]){0,6}") {
        let all = tuning::ALL.map(|key| (key.trim_start_matches("joiner.sh/"), text.as_str()));
        for bad in tuned(&all).bad {
            prop_assert!(!bad.to_string().contains(char::is_control));
        }
    }
}

#[test]
fn annotations_of_others_and_joiners_own_records_are_no_mistakes() {
    let mut pool = joiner_api::NodePool::default();
    let keys = ["example.com/owner", "joiner.sh/setbacks", "joiner.sh/roll", "joiner.sh/roll-ordre"];
    pool.metadata.annotations = Some(keys.map(|key| (key.to_owned(), "1".to_owned())).into());
    let bad: Vec<_> = Tuning::of(&pool).bad.into_iter().map(|bad| bad.annotation).collect();
    assert_eq!(bad, ["joiner.sh/roll-ordre"]);
}
