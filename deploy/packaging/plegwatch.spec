# deploy/package stages the files and defines the macros that start with `own_`.
%global __os_install_post %{nil}
%global _build_id_links none
%global debug_package %{nil}

Name: plegwatch
Version: %{own_version}
Release: 1
Summary: %{own_summary}
License: Apache-2.0
AutoReqProv: no

%description
%{own_summary}.

%install
cp -a %{own_root}/. %{buildroot}

%post -f %{own_scripts}/postinst

%preun -f %{own_scripts}/prerm

%postun -f %{own_scripts}/postrm

%files
%dir /etc/plegwatch
%config(noreplace) /etc/plegwatch/config.yaml
/usr/bin/*
/usr/lib/systemd/system/*
/usr/share/plegwatch
/usr/share/bash-completion/completions/*
/usr/share/fish/vendor_completions.d/*
/usr/share/zsh/*/_plegwatch
%doc /usr/share/doc/plegwatch
%doc /usr/share/man/man1/*
