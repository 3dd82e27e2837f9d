//! How near each offer's last fill came to its bound, which tells the search what to try first.

use super::menu::Menu;

pub(super) struct Promise {
    /// By choice.
    own: Vec<Option<f64>>,
    size_of: Vec<usize>,
    /// By size, where each is twice the price of the one before.
    of_size: Vec<f64>,
}

impl Promise {
    pub fn new(menu: &Menu) -> Self {
        let dearest = menu.choices.last().map_or(1.0, |choice| choice.price);
        let size_of: Vec<_> = menu.choices.iter().map(|choice| (dearest / choice.price).log2() as usize).collect();
        let sizes = size_of.iter().max().map_or(0, |smallest| smallest + 1);
        Self { own: vec![None; size_of.len()], size_of, of_size: vec![1.0; sizes] }
    }

    /// A `hurried` search cannot try every offer, so it judges an untried one by the others of its size.
    pub fn of(&self, choice: usize, hurried: bool) -> f64 {
        let of_size = self.of_size[self.size_of[choice]];
        match self.own[choice] {
            Some(own) if hurried => own.midpoint(of_size),
            Some(own) => own,
            None if hurried => of_size,
            None => 1.0,
        }
    }

    pub fn learn(&mut self, choice: usize, promise: f64) {
        self.own[choice] = Some(promise);
        let of_size = &mut self.of_size[self.size_of[choice]];
        *of_size = of_size.midpoint(promise);
    }
}
