mod crds;
mod demo;
