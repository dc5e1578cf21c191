# Wraps the tree that scripts/package has laid out, which also defines version and tree.

# CentOS 7 cannot read the newer default, zstd. The programs are finished, and need no processing.
%global _binary_payload w6.gzdio
%global _build_id_links none
%global __os_install_post %{nil}

Name:          gpulatch
Version:       %{version}
Release:       1
Summary:       Gives each batch job its own NVIDIA GPUs
License:       MIT
AutoReqProv:   no
Requires:      glibc >= 2.17
Requires(pre): shadow-utils

%description
A prolog locks free GPUs, switches them to exclusive mode and names them in
CUDA_VISIBLE_DEVICES; an epilog switches them back. It serves Grid Engine,
TORQUE, Slurm and HTCondor, and users who claim GPUs by hand. A load sensor,
a health check and a usage log come with it.

Installing it changes no scheduler and no GPU: see "gpulatch setup".

%install
cp -a %{tree}/. %{buildroot}

%pre
getent group gpulatch >/dev/null || groupadd --system gpulatch

%post
[ -d /run/gpulatch ] || mkdir -m 755 /run/gpulatch
[ ! -d /run/systemd/system ] || systemctl daemon-reload || true

%preun
if [ "$1" = 0 ]; then
    if [ -z "${GPULATCH_FORCE_REMOVAL-}" ] && ! /usr/bin/gpulatch doctor --removal >&2; then
        echo "gpulatch was not removed. To remove it anyway, set GPULATCH_FORCE_REMOVAL=1." >&2
        exit 1
    fi
    if [ -d /run/systemd/system ]; then
        systemctl disable --now gpulatch-health.timer gpulatch-idle-mode.service || true
    fi
fi

%files
%defattr(-,root,root,-)
%dir /etc/gpulatch
%config(noreplace) /etc/*/*
/usr/bin/*
/usr/lib/systemd/system/*
/usr/lib/tmpfiles.d/*
/usr/libexec/gpulatch
/usr/share/gpulatch
/usr/share/bash-completion/completions/*
/usr/share/fish/vendor_completions.d/*
/usr/share/zsh/site-functions/*
%doc /usr/share/doc/gpulatch
%doc /usr/share/man/man*/*
%dir /var/lib/gpulatch
