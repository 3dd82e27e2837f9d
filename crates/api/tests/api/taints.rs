use joiner_api::{Effect, Taint, Toleration};

#[test]
fn tolerations_match_as_the_scheduler_matches_them() {
    let taint = Taint::new("tier", "5", Effect::NoSchedule);
    let table = [
        ("{operator: Exists}", true),
        ("{key: tier, value: '5'}", true),
        ("{key: tier, operator: Gt, value: '4'}", true),
        ("{key: tier, operator: Lt, value: '5'}", false),
        ("{key: tier}", false),
        ("{key: other, operator: Exists}", false),
        ("{key: tier, operator: Exists, effect: NoExecute}", false),
    ];
    for (toleration, tolerates) in table {
        assert_eq!(crate::yaml::<Toleration>(toleration).tolerates(&taint), tolerates, "{toleration}");
    }
}
