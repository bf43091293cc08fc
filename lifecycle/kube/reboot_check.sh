# Ends whenever the answer to "does this host need a reboot?" changes, and leaves the boot ID and the cause as its
# termination message. The kubelet puts that into the pod's status, so this needs no credentials.

cause() {
    if [ -e /host/run/reboot-required ]; then
        echo "/run/reboot-required exists"
    elif [ -d /host/usr/lib/rpm ] && [ ! -e /host/usr/bin/dpkg ]; then
        # What `dnf needs-restarting -r` looks for. rpm sets a file's mtime, so its ctime tells when it was installed.
        booted=$(sed -n 's/^btime //p' /proc/stat)
        for file in /host/usr/lib/modules/*/vmlinuz /host/usr/lib64/libc.so.6 /host/usr/lib/systemd/systemd \
            /host/usr/bin/dbus-daemon /host/usr/bin/dbus-broker /host/usr/share/microcode_ctl \
            /host/usr/share/doc/linux-firmware; do
            if [ -e "$file" ] && [ "$(stat -L -c %Z "$file")" -gt "$booted" ]; then
                echo "${file#/host} was installed after the boot"
                return
            fi
        done
    fi
}

report() {
    echo "$(cat /proc/sys/kernel/random/boot_id) $(cause)"
}

if [ "$1" = watch ]; then
    cat /state/reported >/dev/termination-log # in case it is killed
    while [ "$(report)" = "$(cat /state/reported)" ]; do sleep 10; done
fi
report >/state/reported
cat /state/reported >/dev/termination-log
