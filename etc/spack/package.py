"""A Spack recipe. Copy it to packages/cpu_config/ in a repository, and build a checkout with `spack dev-build`."""

from spack.package import (
    Executable,
    Package,
    Prefix,
    Spec,
    depends_on,
    install,
    join_path,
    license,
    mkdirp,
    variant,
    version,
    which,
)


class CpuConfig(Package):
    """Gives each local rank of an HPC job its cores, memory, GPUs, network adapter and environment."""

    has_code = False
    license("MIT")
    version("0.2.0")
    variant("plugin", default=True, description="Build the Slurm SPANK plugin")
    depends_on("c", type="build")
    depends_on("rust@1.88:", type="build")

    def install(self, spec: Spec, prefix: Prefix) -> None:
        cargo = which("cargo", required=True)
        cargo("install", "--locked", "--profile", "dist", "--path", "launcher", "--root", prefix)
        Executable(prefix.bin.launch)("manual", "manual")
        for section in "17":
            mkdirp(join_path(prefix.share.man, f"man{section}"))
            install(f"manual/*.{section}", join_path(prefix.share.man, f"man{section}"))
        if spec.satisfies("+plugin"):
            cargo("build", "--locked", "--profile", "dist", "--package", "cpu-config-plugin")
            mkdirp(prefix.lib.slurm)
            install("target/dist/libcpu_config.so", join_path(prefix.lib.slurm, "cpu_config.so"))
