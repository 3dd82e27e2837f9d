mod account;
mod capacity;
mod fixtures;
mod labels;
mod notices;
mod offerings;
mod prices;
mod start;
