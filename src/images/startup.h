/* The guest's start-up files that an image's own settings name. Images outlive a release, so these
 * paths never change. */
#ifndef GB_IMAGES_STARTUP_H
#define GB_IMAGES_STARTUP_H

#define GB_STARTUP_DIRECTORY "/run/glovebox/.startup"

/* For any login shell to source. It restores the PATH that /etc/profile has replaced. */
#define GB_STARTUP_LOGIN GB_STARTUP_DIRECTORY "/login"

/* A ProxyCommand for ssh. */
#define GB_STARTUP_CONNECT GB_STARTUP_DIRECTORY "/connect"
#define GB_SSH_PROXY_COMMAND "bash " GB_STARTUP_CONNECT " %h %p"

#endif
