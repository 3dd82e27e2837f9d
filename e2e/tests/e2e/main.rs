mod commands;
mod controller;
mod crds;
mod demo;
