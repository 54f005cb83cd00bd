//! Starts a program under another user id, for a server that refuses to run as root.

use std::os::unix::process::CommandExt;
use std::process::Command;

#[cfg(not(target_os = "linux"))]
pub fn switch(command: &mut Command, user: u32) {
    command.uid(user).gid(user);
}

/// The program keeps root's access to files, because it is usually installed in root's home directory.
/// Where the kernel does not allow that, it only changes its user.
#[cfg(target_os = "linux")]
pub fn switch(command: &mut Command, user: u32) {
    /// The values of these are in `linux/capability.h`.
    const CAPABILITY_VERSION_3: u32 = 0x2008_0522;
    const CAP_DAC_OVERRIDE: libc::c_ulong = 1;
    const NONE: libc::c_ulong = 0;
    let switch = move || {
        let header = [CAPABILITY_VERSION_3, 0];
        // These are the effective, permitted and inheritable sets, as two halves.
        let kept = 1_u32 << CAP_DAC_OVERRIDE;
        let sets = [kept, kept, kept, 0, 0, 0];
        // SAFETY: both arrays have the layout that capset expects, and outlive the call.
        unsafe {
            libc::prctl(
                libc::PR_SET_SECUREBITS,
                libc::SECBIT_NO_SETUID_FIXUP as libc::c_ulong,
            );
            libc::setgroups(0, std::ptr::null());
            if libc::setgid(user) != 0 || libc::setuid(user) != 0 {
                return Err(std::io::Error::last_os_error());
            }
            libc::syscall(libc::SYS_capset, header.as_ptr(), sets.as_ptr());
            let raise = libc::PR_CAP_AMBIENT_RAISE as libc::c_ulong;
            libc::prctl(libc::PR_CAP_AMBIENT, raise, CAP_DAC_OVERRIDE, NONE, NONE);
        }
        Ok(())
    };
    // SAFETY: the closure makes only system calls, and allocates nothing.
    unsafe { command.pre_exec(switch) };
}
