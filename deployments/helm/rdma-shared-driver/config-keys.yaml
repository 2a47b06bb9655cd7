# Made from pkg/config/keys.go by "make generate". Do not edit.
top: [periodicUpdateInterval, configList]
pool: [resourcePrefix, resourceName, rdmaHcaMax, devices, selectors, exclude, nodeSelector, optional, minActiveHCAs, minRate, maxFlaps, access, requireActive, maxSharesPerRequest, perHCA, memlock, podLimits, sharesMax, network, dscp, env]
selectors: [vendors, deviceIDs, drivers, ifNames, linkTypes, rdmaDevices, pciAddresses, functionTypes]
