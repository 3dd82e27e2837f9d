//! The report for a terminal: the verdict first, then what to do, then the saving.

use super::verdict::{Report, Verdict, why};
use super::{advice, chart};
use crate::output::{Answer, Text, Tone};

impl Answer for Report {
    const KIND: &'static str = "Report";

    fn write(&self, text: &mut Text) {
        let tone = match self.verdict {
            Verdict::Ready => Tone::Good,
            Verdict::NotReady => Tone::Bad,
            Verdict::TooEarly => Tone::Warning,
        };
        let (verdict, rest) = self.headline();
        text.labelled(tone, verdict, format!("{rest}."));
        text.line(self.scope());

        if !self.mismatches.is_empty() {
            text.heading("Mismatches");
        }
        text.each(&self.mismatches, |text, it| {
            let (tone, word) = if it.it.blocks { (Tone::Bad, "blocks") } else { (Tone::Warning, "warning") };
            text.labelled(tone, format!("  {word:7} "), format!("[{}] {}", advice::name_of(it.it.check), it.problem));
            text.labelled(Tone::Faint, "    fix:  ", it.fix);
        });
        text.list("Still awaited", &self.awaited);
        if !self.gaps.is_empty() {
            text.heading("Not checked");
        }
        text.each(&self.gaps, |text, it| {
            text.line(format!("  - {}", it.problem));
            text.labelled(Tone::Faint, "    fix:  ", it.fix);
        });

        text.heading("The bill");
        text.line(self.saving_in_words());
        text.gap();
        chart::lines(self).iter().for_each(|line| text.line(line));
        text.gap();
        text.table(["FLEET", ">NODES NOW", ">HOURLY NOW", ">MEAN MONTHLY", ">EVICTIONS"], self.fleet_rows());
        self.caveats().iter().for_each(|caveat| text.toned(Tone::Faint, caveat));

        text.heading("The swap");
        text.line(self.swap_in_words());
        let rows = self.replacements.iter().map(|it| {
            [it.node.to_string(), it.pool.to_string(), it.instance_type.to_string(), it.pods.to_string(), why(it)]
        });
        text.table(["NODE", "POOL", "TYPE", ">PODS", "WHY"], rows);

        if text.wide {
            text.heading("Checked");
            let rows = self.pools.iter().map(|it| {
                let [a, b, c, d] =
                    [it.nodes, it.nodes_compared, it.launches_compared, it.dry_runs_passed].map(|n| n.to_string());
                [it.name.to_string(), a, b, c, d]
            });
            text.table(["POOL", ">NODES NOW", ">NODES COMPARED", ">LAUNCHES COMPARED", ">DRY RUNS PASSED"], rows);
        }
    }
}
