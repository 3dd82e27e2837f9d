mod controller;
mod crds;
mod demo;
